"""VLAD's pooling, as sums of descriptors less the centres times their masses. It is differentiable."""

import torch
from torch import Tensor

from lasc_torch.backends.grouping import sum_by_key


def pool_residuals(
    values: Tensor, indices: Tensor, centers: Tensor, weights: Tensor, segments: Tensor, n_segments: int
) -> tuple[Tensor, Tensor]:
    n_centers = len(centers)
    origin = centers.detach().mean(0)
    keys = segments[:, None] * n_centers + indices

    def pooled(features: Tensor) -> Tensor:
        return sum_by_key(features, keys, weights, n_segments * n_centers).unflatten(0, (-1, n_centers))

    mass = pooled(torch.ones_like(weights[:, :1]))
    return pooled(values - origin) - mass * (centers - origin), mass
