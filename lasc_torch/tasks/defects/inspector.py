"""Answering for images with what a detector has learnt: their maps, and their `Inspection`s."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.bags import Bags
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import as_kind_of, as_numpy
from lasc_torch.learning.precision import full_precision
from lasc_torch.pipeline.image_source import ImageBatch, ImageSource
from lasc_torch.tasks.defects.colours import may_be_exchanged
from lasc_torch.tasks.defects.inspection import EXCHANGED, TOO_SMALL, Inspection, defects_in
from lasc_torch.tasks.defects.maps import enlarged, of_blanks, unit_of
from lasc_torch.tasks.defects.scoring import Scoring, in_blocks
from lasc_torch.tasks.defects.screening import fingerprint

Fingerprints = list[NDArray[np.uint8]]
Watcher = Callable[[ImageBatch, list[Tensor]], None]
"""It is shown each batch and its maps, while the pixels are at hand."""


@dataclass(frozen=True)
class Inspector:
    """Some images, and a detector's fitted stages. Each method decodes and describes an image once.

    Attributes:
        fingerprints: If given, it is filled with the images' own.
    """

    source: ImageSource
    features: Features
    encoder: LASC
    scoring: Scoring
    threshold: float
    good_tints: NDArray[np.float32]
    progress: bool
    fingerprints: Fingerprints | None = None

    def blocks(self, watcher: Watcher | None = None) -> Iterator[Tensor]:
        """The coarse maps in distances, in blocks `(B, h, w)` on the device."""
        for batch in self.source.counted("Scoring", self.progress):
            assert isinstance(batch, ImageBatch)
            if self.fingerprints is not None:
                self.fingerprints.extend(map(fingerprint, batch.pixels))
            with torch.no_grad(), full_precision():
                blocks = self._blocks_of(batch.bags())
                if watcher:
                    watcher(batch, blocks)
            yield from blocks

    def scores(self) -> NDArray[np.float32]:
        """In distances, `(images,)`."""
        peaks = torch.cat([block.amax((1, 2), keepdim=True) for block in self.blocks()]).cpu()
        for row in self.source.blanks():
            peaks[row] = of_blanks(peaks[row], self.threshold)
        return as_numpy(peaks.flatten())

    def coarse_maps(self, watcher: Watcher | None = None) -> list[Tensor]:
        """In units of the threshold."""
        blocks = list(self.blocks(watcher))
        # They are small, and come to the host at once, unless the user's own tensors lie on a GPU.
        if all(not isinstance(image, Tensor) or image.is_cpu for image in self.source.images):
            joined = torch.cat([block.flatten() for block in blocks]).cpu()
            parts = joined.split([block.numel() for block in blocks])
            blocks = [part.view(block.shape) for part, block in zip(parts, blocks, strict=True)]
        maps = [each for block in blocks for each in block]
        for row in self.source.blanks():
            maps[row] = of_blanks(maps[row], self.threshold)
        return [each / unit_of(self.threshold) for each in maps]

    def at_full_size(self, coarse: Tensor, row: int) -> Tensor:
        """One of those, at its image's own size."""
        return enlarged(coarse[None], *self.source.pictures.full_sizes[row], self.scoring.region)[0]

    def inspections(self, min_area: float, full_size: bool) -> list[Inspection]:
        """Without `full_size` they hold the coarse maps, as tensors on the CPU."""
        checks.between("min_area", min_area, 0, math.inf)
        reasons: dict[int, str] = {}
        maps = self.coarse_maps(partial(self._try_exchanged, reasons))
        blanks = self.source.blanks()
        has_verdicts = not math.isnan(self.threshold)
        found = []
        for row, (image, coarse) in enumerate(zip(self.source.images, maps, strict=True)):
            score = float(coarse.max())
            is_hot = has_verdicts and score > 1
            heat = self.at_full_size(coarse, row) if is_hot or full_size else coarse
            defects = defects_in(as_numpy(heat), 0 if row in blanks else min_area) if is_hot else []
            inspection = Inspection(
                score,
                bool(defects) if has_verdicts else None,
                defects,
                TOO_SMALL if is_hot and not defects else blanks.get(row) or reasons.get(row),
                as_kind_of(heat, image) if full_size else coarse.cpu(),
                self.source.pictures.full_sizes[row],
            )
            found.append(inspection)
        return found

    def _blocks_of(self, bags: Bags) -> list[Tensor]:
        encoder, scoring = self.encoder.to(bags.values.device), self.scoring.to(bags.values.device)
        return [scoring(encoder, images) for images in in_blocks(bags)]

    def _try_exchanged(self, reasons: dict[int, str], batch: ImageBatch, blocks: list[Tensor]) -> None:
        scores = torch.cat([block.amax((1, 2)) for block in blocks]).tolist()
        for place, pixels, score in zip(batch.places, batch.pixels, scores, strict=True):
            if score > self.threshold and may_be_exchanged(pixels, self.good_tints):
                [maps] = self._blocks_of(self.features([pixels.flip(0)]))
                if maps.max() <= self.threshold:
                    reasons[place] = EXCHANGED
