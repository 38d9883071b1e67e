"""The Fisher vectors that the mixture is measured against, as methods of `lasc run` that share their sums."""

import math
from typing import Any

import torch
from torch import Tensor

import lasc_torch as lt
from lasc_torch.encoders.base import ONE_CELL, Levels

PUBLISHED = "Fisher vector, as published"
BY_BLOCK = "Fisher vector, by block"
BY_BLOCK_AND_CELL = "Fisher vector, by block and cell"


@lt.register
class WeightedFisherVector(lt.FisherVector):
    """Its first cell, the whole image, can have a larger `whole_share` of the code than the others."""

    after_pooling = ("whole_share",)

    def __init__(
        self,
        in_features: int,
        n_components: int,
        *,
        pyramid: Levels = ONE_CELL,
        whole_share: float = 0,
        **settings: Any,
    ) -> None:
        super().__init__(in_features, n_components, pyramid=pyramid, **settings)
        self.whole_share = whole_share

    def normalize(self, pooled: Tensor) -> Tensor:
        if not self.whole_share:
            return super().normalize(pooled)
        whole, parts = super().normalize(pooled[:, :1]), super().normalize(pooled[:, 1:])
        return torch.cat([math.sqrt(self.whole_share) * whole, math.sqrt(1 - self.whole_share) * parts], 1)


def methods(size: int) -> list[dict[str, Any]]:
    """The last has all that helped a Fisher vector in cross-validation on VOC's `train`."""
    common = {"encoder": "WeightedFisherVector", "size": size, "pca_dim": 64}
    by_block = common | {"power": 1.0, "block_norm": 1.0}
    return [
        {"name": PUBLISHED, **common},
        {"name": BY_BLOCK, **by_block},
        {"name": BY_BLOCK_AND_CELL, **by_block, "whole_share": 0.35},
    ]
