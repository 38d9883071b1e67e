"""Find copies: the codes and sketches name candidates, the tokens sift them, and the pixels decide."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.progress import counted
from lasc_torch.backends.devices import tile_rows
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.learning.precision import full_precision
from lasc_torch.tasks.search import alignment
from lasc_torch.tasks.search.codec import TokenCodec
from lasc_torch.tasks.search.describing import SKETCH, SKETCH_SIDE, TOKENS
from lasc_torch.tasks.search.exact import exact_search
from lasc_torch.tasks.search.greys import Grey
from lasc_torch.tasks.search.groups import group_numbers
from lasc_torch.tasks.search.identity import is_a_file_name, location_of, stamp_of
from lasc_torch.tasks.search.matching import TokenMatches, match_tokens
from lasc_torch.tasks.search.snapshot import Snapshot, in_parts

DEFAULT_MIN_SCORE = 0.8

_DEPTHS_BY_CODE = (8, 32, 128, 512, 2048)
_BY_SKETCH = 2
_CROWDED = 0.75
_QUERIES_AT_A_TIME = 1024
_MOST_PAIRS_AT_A_TIME = 256
_LEAST_COSINE = 0.15
_LEAST_STRENGTH = 0.06
_LEAST_SKETCH_COSINE = 0.8
_SMALLER = 0.9
_FAR_SURER = 0.06
_MOST_GREYS_KEPT = 2048

Rows = NDArray[np.int64]


class Finder:
    """One search of a gallery for its own copies.

    Args:
        gallery: The rows.
        codec: That of their tokens, on the device that does the work.
        grey_of: Gives a row's picture, or None if there is none to compare.
        probes: As for `Snapshot.search`.
        progress: Show bars on standard error.
    """

    def __init__(
        self,
        gallery: Snapshot,
        codec: TokenCodec,
        grey_of: Callable[[int], Grey | None],
        probes: int | None,
        progress: bool,
    ) -> None:
        self._gallery = gallery
        self._codec = codec
        self._device = codec.mean.device
        self._grey_of = functools.lru_cache(_MOST_GREYS_KEPT)(grey_of)
        self._probes = probes
        self._progress = progress
        self._sides = np.zeros(len(gallery))

    @torch.no_grad()
    @full_precision()
    def find(self, min_score: float) -> tuple[Rows, NDArray[np.float32]]:
        """The pairs that score at least `min_score`, the lower row first, and their scores, highest first."""
        n_rows = len(self._gallery)
        rows = groups = np.arange(n_rows)
        tried, scores = np.zeros((0, 2), np.int64), np.zeros(0, np.float32)
        are_copies = scores > 0
        for depth in _DEPTHS_BY_CODE if n_rows > 1 else ():
            nearest = self._nearest_by_code(rows, min(n_rows, depth + 1))
            pairs = np.stack([rows.repeat(nearest.shape[1]), nearest.ravel()], 1)
            if not len(tried):
                pairs = np.concatenate([pairs, *self._pairs_by_sketch()])
            pairs = np.sort(pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]])
            pairs = np.stack(np.divmod(np.setdiff1d(pairs @ [n_rows, 1], tried @ [n_rows, 1]), n_rows), 1)
            tried, scores = np.concatenate([tried, pairs]), np.concatenate([scores, self._scores(pairs)])
            are_copies = self._accepted(tried, scores, min_score)
            groups = group_numbers(tried[are_copies], n_rows)
            # A picture whose copies fill most of its candidates may have more beyond them.
            rows = rows[(groups[nearest] == groups[rows, None]).mean(1) > _CROWDED]
            rows = rows[np.unique(groups[rows], return_index=True)[1]]
            if not len(rows):
                break
        order = np.argsort(-scores[are_copies], kind="stable")
        return self._of_distinct_files(tried[are_copies][order], scores[are_copies][order])

    def _accepted(self, pairs: Rows, scores: NDArray[np.float32], min_score: float) -> NDArray[np.bool_]:
        """Which pairs are copies.

        A small copy has lost the detail that tells its original from look-alikes. So a pair does not join two
        groups if either side has a far surer pair with a larger picture.
        """
        surest = np.zeros(len(self._gallery))
        for ours, theirs in (pairs.T, pairs.T[::-1]):
            is_smaller = self._sides[ours] < _SMALLER * self._sides[theirs]
            np.maximum.at(surest, ours[is_smaller], scores[is_smaller])
        passes = (scores >= min_score) & (scores > 0)
        groups = group_numbers(pairs[passes & (scores > surest[pairs].max(1) - _FAR_SURER)], len(surest))
        return passes & (groups[pairs[:, 0]] == groups[pairs[:, 1]])

    def _of_distinct_files(
        self, pairs: Rows, scores: NDArray[np.float32]
    ) -> tuple[Rows, NDArray[np.float32]]:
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

    def _nearest_by_code(self, rows: Rows, k: int) -> Rows:
        gallery = self._gallery
        parts = counted(in_parts(rows, _QUERIES_AT_A_TIME), "Finding candidates", len(rows), self._progress)
        codes = (gallery.take("codes", part).to(self._device).float() for part in parts)
        return torch.cat([gallery.search(each, k, self._probes)[1] for each in codes]).numpy(force=True)

    def _pairs_by_sketch(self) -> Iterator[Rows]:
        """Each row with those whose sketches are nearest in any orientation, which a code cannot tell."""
        sketches = [self._turned_sketches(rows)[:, 0].half() for rows in self._gallery.spans()]
        k, nothing = min(len(self._gallery), _BY_SKETCH + 1), np.zeros(0, np.int64)
        for rows in self._gallery.spans():
            cosines, nearest = exact_search(self._turned_sketches(rows).flatten(0, 1), sketches, k, nothing)
            best = cosines.view(len(rows), -1).topk(k).indices
            nearest = nearest.view(len(rows), -1).gather(1, best)
            yield np.stack([rows.repeat(k), nearest.numpy(force=True).ravel()], 1)

    def _turned_sketches(self, rows: Rows) -> Tensor:
        """The detail of each row's sketch at length 1, in its eight orientations: `(rows, 8, 64)`."""
        sketches = self._gallery.take("details", rows, SKETCH).to(self._device).float()
        sketches = sketches.view(-1, SKETCH_SIDE, SKETCH_SIDE)
        detail = sketches - alignment.blurred(sketches, 1.0)
        return F.normalize(alignment.orientations(detail).flatten(2), dim=2, eps=0.1)

    def _scores(self, pairs: Rows) -> NDArray[np.float32]:
        scores = np.array([self._have_the_same_bytes(*pair) for pair in pairs.tolist()], np.float32)
        size = min(_MOST_PAIRS_AT_A_TIME, tile_rows(self._codec.mean, alignment.SIDE**2 // 4))
        unsettled = np.flatnonzero(scores == 0)
        for places in counted(in_parts(unsettled, size), "Comparing", len(unsettled), self._progress):
            likely, matches = self._sifted(pairs[places])
            if len(likely):
                scores[places[likely]] = self._correlations(pairs[places[likely]], matches)
        return scores

    def _have_the_same_bytes(self, *rows: int) -> bool:
        """That settles it, even for blank pictures."""
        first, second = entries = list(map(self._gallery.entry, rows))
        return "" != first.digest == second.digest and all(
            stamp_of(each.name) == each.stamp for each in entries
        )

    def _sifted(self, pairs: Rows) -> tuple[Rows, TokenMatches]:
        """The places of the pairs that are worth decoding, and their token matches."""
        sketches = [self._turned_sketches(rows) for rows in pairs.T]
        look_alike = (sketches[0] * sketches[1][:, :1]).sum(2).amax(1) > _LEAST_SKETCH_COSINE
        codes = [self._gallery.take("codes", rows).to(self._device).float() for rows in pairs.T]
        near = (look_alike | (torch.linalg.vecdot(*codes) > _LEAST_COSINE)).nonzero()[:, 0]
        ours, theirs = (
            self._codec.unpack(self._gallery.take("details", rows, TOKENS).to(self._device))
            for rows in pairs[near.numpy(force=True)].T
        )
        nearest, strengths = (each[:, 0] for each in match_tokens(ours, theirs[:, None]))
        are_likely = look_alike[near] | (strengths.mean(1) > _LEAST_STRENGTH)
        return near[are_likely].numpy(force=True), TokenMatches(nearest[are_likely], strengths[are_likely])

    def _correlations(self, pairs: Rows, matches: TokenMatches) -> NDArray[np.float32]:
        scores = np.zeros(len(pairs), np.float32)
        rows = np.unique(pairs).tolist()
        greys = {
            row: grey for row, grey in zip(rows, map_in_threads(self._grey_of, rows), strict=True) if grey
        }
        self._sides[list(greys)] = [grey.side for grey in greys.values()]
        are_read = np.isin(pairs, list(greys)).all(1)
        if are_read.any():
            squares = torch.cat([grey.square() for grey in greys.values()]).to(self._device)
            sides = squares.new_tensor([grey.side for grey in greys.values()])
            places = torch.from_numpy(np.searchsorted(list(greys), pairs[are_read])).to(self._device)
            kept = torch.from_numpy(are_read).to(self._device)
            guesses = alignment.maps_of_matches(TokenMatches(*(each[kept] for each in matches)))
            scores[are_read] = alignment.correlations(squares, sides, places, guesses).numpy(force=True)
        return scores
