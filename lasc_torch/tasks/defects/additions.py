"""Taking more good parts in, with none of the old ones at hand.

The dictionary stays as it is. What it explains poorly in the new parts joins a bounded sample, on which
further subspaces are fitted. No score then rises, so the old parts' held-out scores still bound theirs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.encoders.lasc import LASC
from lasc_torch.learning.estimator import as_numpy
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import even_quota
from lasc_torch.tasks.defects.defaults import sized_encoder
from lasc_torch.tasks.defects.dictionaries import quickly_fitted
from lasc_torch.tasks.defects.held_out import N_FOLDS, Rows, folds_of
from lasc_torch.tasks.defects.layout import cell_means
from lasc_torch.tasks.defects.scoring import Scoring, in_blocks

MOST_SAMPLED = 16_384

# Of the threshold. With no place left above this, a part passes with room for another picture of it.
_LEAST_HEAT = 0.75
_DESCRIPTORS_A_SUBSPACE = 64
_MOST_SUBSPACES = 128
# Another product's parts score at least so much lower once the others of its kind are taken in.
_KINSHIP = 1.15


class Sample(NamedTuple):
    """Descriptors `(N, D)`, image after image and the most needed of each first, and how many each has."""

    rows: Tensor
    counts: list[int]

    def joined(self, more: Sequence[Tensor]) -> Self:
        """With those of more images. The images that have the most give way, and at last the oldest."""
        images = [each for each in (*self.rows.split(self.counts), *more) if len(each)][-MOST_SAMPLED:]
        quota = even_quota([0, *map(len, images)], max(1, MOST_SAMPLED - len(images)))
        images = [each[:quota] for each in images]
        return type(self)(torch.cat([self.rows[:0], *images]), list(map(len, images)))


class Additions:
    """New good images beside a fitted detector.

    Args:
        source: The images.
        encoder: The detector's dictionary.
        scoring: Its scoring.
        sample: What it has kept of the images that were added before.
        threshold: Its threshold. With NaN every descriptor is sampled from.
        seed: Decides the sample and k-means.
        progress: Show a bar on standard error.

    Attributes:
        before: Each image's score as the detector stands.
    """

    @torch.no_grad()
    def __init__(
        self,
        source: ImageSource,
        encoder: LASC,
        scoring: Scoring,
        sample: Sample,
        threshold: float,
        seed: int,
        progress: bool,
    ) -> None:
        self.source = source
        self.encoder = encoder.to(source.device)
        self.scoring = scoring.to(source.device)
        self.sample = sample
        self.threshold = threshold
        self.seed = seed
        self._hot: list[Tensor] = []
        self._cells: list[Tensor] = []
        scores = []
        generator = seeded(seed)
        # Enough for each to fill the sample if nine in ten have nothing to add.
        quota = min(MOST_SAMPLED, 10 * MOST_SAMPLED // len(source) + _DESCRIPTORS_A_SUBSPACE)
        for batch in source.counted("Adding", progress):
            for images in in_blocks(batch.bags()):
                scores.append(scoring(encoder, images).amax((1, 2)))
                self._cells += cell_means(images.values, images.xy)
                distances = scoring.distances(encoder, images.values).cpu()
                for values, heat in zip(images.values, distances, strict=True):
                    rows = _by_worth(heat, _LEAST_HEAT * threshold, generator)[:quota]
                    self._hot.append(values[rows.to(values.device)].float().cpu())
        self.before = as_numpy(torch.cat(scores))

    @torch.no_grad()
    def held_out(
        self, is_near: NDArray[np.bool_], parts: Rows, rate: float
    ) -> tuple[NDArray[np.float32], bool]:
        """Each image's score from a detector that has not seen it, and whether these parts' show a rate.

        A few may have been picked for being alarms, and to count them would raise the threshold with every
        addition. So were more, if most are alarms, unless they explain each other as another product's do.
        Such a product counts if it still exceeds the `rate`, and so never lowers the threshold for the first.
        """
        scores = self.before.copy()
        if len(parts) < (1 if math.isnan(self.threshold) else N_FOLDS):
            return scores, False
        for fold in folds_of(parts):
            scoring, _ = self.of(np.flatnonzero(~is_near[fold].any(0)))
            blocks = (
                each for batch in self.source.select(fold).batches() for each in in_blocks(batch.bags())
            )
            scores[fold] = as_numpy(torch.cat([scoring(self.encoder, each).amax((1, 2)) for each in blocks]))
        before, after = self.before[parts], scores[parts]
        if not np.median(before) > self.threshold:
            return scores, True
        return scores, bool(np.median(before / after) > _KINSHIP and np.mean(after > self.threshold) > rate)

    @torch.no_grad()
    def of(self, rows: Rows) -> tuple[Scoring, Sample]:
        """The scoring and the sample with these of the images taken in."""
        sample = self.sample.joined([self._hot[row] for row in rows])
        layout = self.scoring.layout
        if layout is not None and len(rows):
            layout = layout.with_parts(torch.stack([self._cells[row] for row in rows]))
        return self.scoring.but(layout=layout, additions=self._subspaces(sample.rows)), sample

    def _subspaces(self, points: Tensor) -> LASC | None:
        if not len(points):
            return None
        n_subspaces = min(_MOST_SUBSPACES, -(-len(points) // _DESCRIPTORS_A_SUBSPACE))
        blank = sized_encoder(points.shape[1], n_subspaces, len(points) - 1)
        return quickly_fitted(blank, points.to(self.source.device), self.seed)


def _by_worth(heat: Tensor, least: float, generator: torch.Generator) -> Tensor:
    """The rows above `least`, by turns the hottest and any: a blemish needs the one, a product the other."""
    rows = (~(heat <= least)).nonzero()[:, 0]
    rows = rows[heat[rows].argsort(descending=True, stable=True)]
    chance = torch.randperm(len(rows), generator=generator, device="cpu")
    return rows[chance.minimum(torch.arange(len(rows), device="cpu")).argsort(stable=True)]
