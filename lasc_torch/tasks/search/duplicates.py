"""Find copies: the codes and sketches name candidates, the tokens order them, and the pixels decide."""

import functools
import os
from collections.abc import Callable, Hashable

import numpy as np
import torch
from numpy.typing import NDArray

from lasc_torch._support.progress import counted
from lasc_torch.backends.devices import tile_rows
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.learning.precision import full_precision
from lasc_torch.tasks.search import alignment
from lasc_torch.tasks.search.candidates import Candidates, Rows
from lasc_torch.tasks.search.greys import Grey
from lasc_torch.tasks.search.groups import group_numbers
from lasc_torch.tasks.search.identity import is_a_file_name, location_of, stamp_of
from lasc_torch.tasks.search.snapshot import in_parts

DEFAULT_MIN_SCORE = 0.8

_DEPTHS_BY_CODE = (8, 32, 128, 512, 2048)
_CROWDED = 0.75
_PATIENCE = 2
"""An image's candidates are aligned in the order of a likeness, until so many have failed."""
_STRIKING = 0.35
"""Tokens that agree so well are aligned in any case."""
_MOST_PAIRS_AT_A_TIME = 256
_SMALLER = 0.9
_FAR_SURER = 0.06
_MOST_GREYS_KEPT = 2048

Scores = NDArray[np.float32]


class Finder:
    """One search of a gallery for its own copies.

    Args:
        candidates: Those of the gallery.
        grey_of: Gives a row's picture, or None if there is none to compare.
        min_score: The least that a pair of copies scores.
    """

    def __init__(
        self, candidates: Candidates, grey_of: Callable[[int], Grey | None], min_score: float
    ) -> None:
        self._candidates = candidates
        self._gallery = candidates.gallery
        self._grey_of = functools.lru_cache(_MOST_GREYS_KEPT)(grey_of)
        self._min_score = min_score
        self._sides = np.zeros(len(self._gallery))
        self._pairs = np.zeros((0, 2), np.int64)
        self._likenesses = np.zeros((0, 2), np.float32)
        self._scores = np.zeros(0, np.float32)
        """NaN for a pair that has not been aligned."""

    @torch.no_grad()
    @full_precision()
    def find(self) -> tuple[Rows, Scores]:
        """The pairs of copies, the lower row first, and their scores, highest first."""
        n_rows = len(self._gallery)
        rows = groups = np.arange(n_rows)
        for depth in _DEPTHS_BY_CODE if n_rows > 1 else ():
            nearest = self._candidates.nearest_by_code(rows, min(n_rows, depth + 1))
            pairs = np.stack([rows.repeat(nearest.shape[1]), nearest.ravel()], 1)
            if depth == _DEPTHS_BY_CODE[0]:
                pairs = np.concatenate([pairs, *self._candidates.pairs_by_sketch()])
            self._consider(np.sort(pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]))
            groups = self._align_the_likeliest()
            # A picture whose copies fill most of its candidates may have more beyond them.
            rows = rows[(groups[nearest] == groups[rows, None]).mean(1) > _CROWDED]
            rows = rows[np.unique(groups[rows], return_index=True)[1]]
            if not len(rows):
                break
        places = np.flatnonzero(self._accepted())
        places = places[np.argsort(-self._scores[places], kind="stable")]
        return self._of_distinct_files(self._pairs[places], self._scores[places])

    def _consider(self, pairs: Rows) -> None:
        """Note those that are new."""
        n_rows = len(self._gallery)
        pairs = np.stack(np.divmod(np.setdiff1d(pairs @ [n_rows, 1], self._pairs @ [n_rows, 1]), n_rows), 1)
        are_the_same = np.array([self._have_the_same_bytes(*pair) for pair in pairs.tolist()], bool)
        likenesses = np.zeros((len(pairs), 2), np.float32)
        likenesses[~are_the_same] = self._candidates.likenesses(pairs[~are_the_same])
        self._pairs = np.concatenate([self._pairs, pairs])
        self._likenesses = np.concatenate([self._likenesses, likenesses])
        self._scores = np.concatenate([self._scores, np.where(are_the_same, 1, np.nan)], dtype=np.float32)

    def _align_the_likeliest(self) -> Rows:
        """Go on until each row's likeliest pairs outside its group have failed. Give each row's group."""
        pairs, scores = self._pairs, self._scores
        size = min(_MOST_PAIRS_AT_A_TIME, tile_rows(self._candidates.codec.mean, alignment.SIDE**2 // 4))
        while True:
            groups = group_numbers(pairs[self._accepted()], len(self._gallery))
            are_joined = groups[pairs[:, 0]] == groups[pairs[:, 1]]
            are_wanted = (are_joined & self._likenesses.any(1)) | (self._likenesses[:, 0] > _STRIKING)
            for likenesses in self._likenesses.T:
                others = np.flatnonzero(~are_joined & (likenesses > 0))
                are_wanted[others] |= _best_ranks(pairs[others], likenesses[others]) < _PATIENCE
            due = np.flatnonzero(are_wanted & np.isnan(scores))
            if not len(due):
                return groups
            for places in counted(in_parts(due, size), "Aligning", len(due), self._candidates.progress):
                scores[places] = self._correlations(pairs[places])

    def _accepted(self) -> NDArray[np.bool_]:
        """Which pairs are copies.

        A small copy has lost the detail that tells its original from look-alikes. So a pair does not join two
        groups if either side has a far surer pair with a larger picture.
        """
        pairs, scores, surest = self._pairs, np.nan_to_num(self._scores), np.zeros(len(self._gallery))
        for ours, theirs in (pairs.T, pairs.T[::-1]):
            is_smaller = self._sides[ours] < _SMALLER * self._sides[theirs]
            np.maximum.at(surest, ours[is_smaller], scores[is_smaller])
        passes = (scores >= self._min_score) & (scores > 0)
        groups = group_numbers(pairs[passes & (scores > surest[pairs].max(1) - _FAR_SURER)], len(surest))
        return passes & (groups[pairs[:, 0]] == groups[pairs[:, 1]])

    def _of_distinct_files(self, pairs: Rows, scores: Scores) -> tuple[Rows, Scores]:
        """One row stands for all whose names lead to one file. To delete such a copy would lose both."""
        entries = {row: self._gallery.entry(row) for row in np.unique(pairs).tolist()}
        paths = {
            row: os.path.realpath(each.name) for row, each in entries.items() if is_a_file_name(each.name)
        }
        firsts: dict[Hashable, int] = {}
        standing_for = np.arange(len(self._gallery))
        # A name that has become a link comes after its file.
        for row in sorted(paths, key=lambda row: paths[row] != entries[row].key):
            standing_for[row] = firsts.setdefault(location_of(paths[row]), row)
        pairs = np.sort(standing_for[pairs])
        places = np.sort(np.unique(pairs, axis=0, return_index=True)[1])
        places = places[pairs[places, 0] != pairs[places, 1]]
        return pairs[places], scores[places]

    def _have_the_same_bytes(self, *rows: int) -> bool:
        """That settles it, even for blank pictures."""
        first, second = entries = list(map(self._gallery.entry, rows))
        return "" != first.digest == second.digest and all(
            stamp_of(each.name) == each.stamp for each in entries
        )

    def _correlations(self, pairs: Rows) -> Scores:
        scores, device = np.zeros(len(pairs), np.float32), self._candidates.device
        rows = np.unique(pairs).tolist()
        greys = {
            row: grey for row, grey in zip(rows, map_in_threads(self._grey_of, rows), strict=True) if grey
        }
        self._sides[list(greys)] = [grey.side for grey in greys.values()]
        are_read = np.isin(pairs, list(greys)).all(1)
        if are_read.any():
            squares = torch.cat([grey.square() for grey in greys.values()]).to(device)
            sides = squares.new_tensor([grey.side for grey in greys.values()])
            places = torch.from_numpy(np.searchsorted(list(greys), pairs[are_read])).to(device)
            guesses = alignment.maps_of_matches(self._candidates.token_matches(pairs[are_read]))
            scores[are_read] = alignment.correlations(squares, sides, places, guesses).numpy(force=True)
        return scores


def _best_ranks(pairs: Rows, likenesses: Scores) -> Rows:
    """Each pair's place among those of one of its rows, likeliest first: the better of the two."""
    ranks = alignment.ranks_within(torch.from_numpy(pairs.ravel()), torch.from_numpy(likenesses.repeat(2)))
    return ranks.view(-1, 2).amin(1).numpy()
