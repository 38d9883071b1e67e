"""A fitted detector as one module, for export."""

import copy
import json
import math
from typing import Self

from torch import Tensor

from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.base import Features
from lasc_torch.tasks.defects.maps import enlarged, of_blanks, unit_of
from lasc_torch.tasks.defects.scoring import Described, Scoring
from lasc_torch.tasks.export.modules import ImageModule, frozen_copy


class AnomalyModule(ImageModule):
    """From pixels to `score_samples`, `(B,)`, and to `anomaly_maps`, `(B, H, W)`.

    Args:
        features: The detector's feature extractor.
        encoder: Its fitted encoder.
        scoring: Its way from descriptors to maps.
        max_size: Larger images are scaled down to this longer side.
        threshold: The distance that is 1.0 in a map, or NaN if there is none.
    """

    output_names: tuple[str, ...] = ("scores", "maps")

    def __init__(
        self, features: Features, encoder: LASC, scoring: Scoring, max_size: int | None, threshold: float
    ) -> None:
        super().__init__(features, max_size)
        self.encoder = frozen_copy(encoder)
        self.scoring = frozen_copy(scoring)
        self.threshold = threshold

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        prepared = self.features.prepare(self.pixels(images))
        values, xy = self.features.describe(prepared)
        maps = self.scoring(
            self.encoder, Described(values, xy[None], self.features.grids(*prepared.shape[2:]))
        )
        if not math.isnan(self.threshold):
            levels = images.float().flatten(2)
            contrast = (levels.amax(2) - levels.amin(2)).amax(1)
            maps = maps.where(contrast[:, None, None] > 0, of_blanks(maps, self.threshold))
        heat = maps / unit_of(self.threshold)
        full_size = enlarged(heat, images.shape[2], images.shape[3], self.scoring.region)
        return (-maps.amax((1, 2)), full_size, heat.amax((1, 2)))[: len(self.output_names)]

    def for_a_file(self) -> tuple[Self, dict[str, str]]:
        if math.isnan(self.threshold):
            return self, {}
        module = copy.copy(self)
        module.output_names = (*self.output_names, "anomaly_scores")
        return module, {"threshold": json.dumps({"output": "anomaly_scores", "defective_above": 1})}
