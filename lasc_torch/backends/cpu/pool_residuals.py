"""VLAD's pooling."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty


def pool_residuals(
    values: Tensor, indices: Tensor, centers: Tensor, weights: Tensor, segments: Tensor, n_segments: int
) -> tuple[Tensor, Tensor]:
    sums = empty(n_segments, *centers.shape), empty(n_segments, len(centers), 1)
    native.run("pool_residuals", values, indices, centers, weights, segments, n_segments, *sums)
    return sums
