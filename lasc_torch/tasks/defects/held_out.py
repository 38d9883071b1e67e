"""One fit: the dictionary, the layout, and each good part's score from those that have not seen it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.progress import counted
from lasc_torch.encoders.lasc import LASC
from lasc_torch.learning.estimator import as_numpy
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.tasks.defects.dictionaries import Dictionaries
from lasc_torch.tasks.defects.layout import FEWEST_PARTS, Layout, cell_means
from lasc_torch.tasks.defects.scoring import Scoring, in_blocks
from lasc_torch.tasks.defects.screening import MEAN, PEAK, first_frames, stand_out, stand_out_all_over

N_FOLDS = 5
# With fewer parts each one shapes the k-means, and would seem nearer than it is when held out.
_FEWEST_TO_SHARE_CLUSTERS = 16
# Up to this many parts, their descriptors are kept, and every part serves the threshold in its turn.
_MOST_IMAGES_IN_FOLDS = 500
_FEWEST_HELD_OUT = 200
_FEWEST_LEFT_IN = 250
# So many held-out images are to lie above the threshold, which then rests on no single one.
_IMAGES_ABOVE_THRESHOLD = 10
# Another product's image is at least so much farther from a dictionary that has seen none of its kind.
_KINSHIP = 1.6
_TITLE = "Setting the threshold"

Rows = NDArray[np.int64]


class Learnt(NamedTuple):
    """What a fit gives. Its arrays have a row for each image."""

    encoder: LASC
    scoring: Scoring
    scores: NDArray[np.float32]
    """The held-out score of the image's part, or NaN."""
    sets_threshold: NDArray[np.bool_]
    """Whether it stands for its part in setting the threshold."""
    is_learnt: NDArray[np.bool_]
    is_stray: NDArray[np.bool_]


def n_to_hold_out(false_alarm_rate: float) -> int:
    """How many parts set the threshold, where there are plenty."""
    return max(_FEWEST_HELD_OUT, math.ceil(_IMAGES_ABOVE_THRESHOLD / false_alarm_rate))


def folds_of(parts: Rows) -> list[Rows]:
    """The parts in up to five groups."""
    return [parts[first::N_FOLDS] for first in range(min(N_FOLDS, len(parts)))]


class Fit:
    """The ways to learn from good images and still score them as if they were new.

    Args:
        source: The images, in a random order.
        is_near: Which pairs of them show one part.
        scoring: One without a layout.
        dictionaries: Given some images, whether to show progress and whether they may share one k-means.
        progress: Show bars on standard error.
    """

    def __init__(
        self,
        source: ImageSource,
        is_near: NDArray[np.bool_],
        scoring: Scoring,
        dictionaries: Callable[[ImageSource, bool, bool], Dictionaries],
        progress: bool,
    ) -> None:
        self.source = source
        self.is_near = is_near
        self.scoring = scoring.to(source.device)
        self.progress = progress
        self._make_dictionaries = dictionaries
        self._firsts = first_frames(is_near)
        self._heat = np.full((len(source), 2), np.nan, np.float32)
        self._cells: dict[int, Tensor] = {}

    def with_dictionary(self, encoder: LASC, n_wanted: int) -> Learnt:
        """Learn nothing, and score up to so many parts."""
        parts = np.unique(self._firsts)[:n_wanted]
        self._heat[parts] = self._score(encoder, parts, is_a_stage=True)
        strays = parts[stand_out_all_over(self._heat[parts], math.nan)]
        return self._learnt(encoder, self.scoring, np.zeros(len(self.source), bool), strays)

    def run(self, n_wanted: int) -> Learnt:
        """Learn. Of very many parts, so many are scored, and are left out of the dictionary."""
        parts = np.unique(self._firsts)
        is_learnt = np.ones(len(self.source), bool)
        if len(parts) > _MOST_IMAGES_IN_FOLDS:
            parts = parts[: min(n_wanted, len(parts) - _FEWEST_LEFT_IN)]
            encoder, strays = self._set_apart(parts, is_learnt)
        else:
            further_frames = np.setdiff1d(range(len(self.source)), parts)
            is_learnt[further_frames[_MOST_IMAGES_IN_FOLDS - len(parts) :]] = False
            parts = parts if len(parts) > 1 else parts[:0]
            encoder, strays = self._in_turns(parts, is_learnt)
        parts = np.setdiff1d(parts, strays)
        is_learnt[parts] = True
        return self._learnt(encoder, self._with_layout(parts), is_learnt, strays)

    def _set_apart(self, parts: Rows, is_learnt: NDArray[np.bool_]) -> tuple[LASC, Rows]:
        self.source.keeping = "nothing"
        is_learnt[self.is_near[parts].any(0)] = False
        encoder = self._dictionaries(is_learnt, self.progress).of_all()
        self._heat[parts] = self._score(encoder, parts, is_a_stage=True)
        return encoder, self._strays(parts)

    def _in_turns(self, parts: Rows, is_learnt: NDArray[np.bool_]) -> tuple[LASC, Rows]:
        dictionaries = self._dictionaries(is_learnt, self.progress, len(parts) >= _FEWEST_TO_SHARE_CLUSTERS)
        # These dictionaries see fewer images than the final one, which errs toward fewer false alarms.
        for fold in counted(folds_of(parts), _TITLE, len(parts), self.progress):
            encoder = dictionaries.without(np.array(self.source.places)[self.is_near[fold].any(0)].tolist())
            self._heat[fold] = self._score(encoder, fold)
        strays = self._strays(parts)
        if len(strays):
            is_learnt &= ~np.isin(self._firsts, strays)
            dictionaries = self._dictionaries(is_learnt, self.progress)
        return dictionaries.of_all(), strays

    def _with_layout(self, parts: Rows) -> Scoring:
        """Add a layout of these parts, and to each one's score that of a layout of the others."""
        if len(parts) <= FEWEST_PARTS:
            return self.scoring

        def cells(rows: Rows) -> Tensor:
            return torch.stack([self._cells[row] for row in rows.tolist()])

        scoring = self.scoring.but(
            layout=Layout.of(cells(parts)), usual=float(np.median(self._heat[parts, PEAK]))
        )
        for fold in folds_of(parts):
            held_out = Layout.of(cells(np.setdiff1d(parts, fold)))(cells(fold)).cpu()
            self._heat[fold, PEAK] = as_numpy(
                scoring.with_layout(torch.from_numpy(self._heat[fold, PEAK]), held_out)
            )
        return scoring

    def _strays(self, parts: Rows) -> Rows:
        """The parts that stand out, less those of a more varied product, which explain each other."""
        means = self._heat[:, MEAN]
        suspects = parts[stand_out(self._heat[parts])]
        if not len(suspects):
            return suspects
        plainest = np.setdiff1d(parts[means[parts] <= np.median(means[parts])], suspects)
        encoder = self._dictionaries(np.isin(range(len(self.source)), plainest)).of_all()
        return suspects[self._score(encoder, suspects)[:, MEAN] < _KINSHIP * means[suspects]]

    @torch.no_grad()
    def _score(self, encoder: LASC, rows: Rows, is_a_stage: bool = False) -> NDArray[np.float32]:
        """The score of each one's places and their mean heat, `(rows, 2)`. Its cells are noted."""
        encoder.to(self.source.device)
        some = self.source.select(rows)
        heat = []
        cells: list[Tensor] = []
        for batch in some.counted(_TITLE, self.progress) if is_a_stage else some.batches():
            for images in in_blocks(batch.bags()):
                maps = self.scoring.of_places(encoder, images)
                heat.append(torch.stack([self.scoring.hottest(maps), maps.mean((1, 2))], 1))
                cells += cell_means(images.values, images.xy)
        self._cells.update(zip(rows.tolist(), cells, strict=True))
        return as_numpy(torch.cat(heat))

    def _dictionaries(
        self, is_learnt: NDArray[np.bool_], progress: bool = False, may_share: bool = True
    ) -> Dictionaries:
        return self._make_dictionaries(self.source.select(np.flatnonzero(is_learnt)), progress, may_share)

    def _learnt(self, encoder: LASC, scoring: Scoring, is_learnt: NDArray[np.bool_], strays: Rows) -> Learnt:
        self._heat[strays] = np.nan
        scores = self._heat[:, PEAK]
        is_stray = np.isin(self._firsts, strays)
        return Learnt(encoder, scoring, scores[self._firsts], ~np.isnan(scores), is_learnt, is_stray)
