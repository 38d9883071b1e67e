"""The Fisher vector's posteriors and pooling."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty_moments
from lasc_torch.backends.mixture import LEAST_POSTERIOR


def pool_posteriors(
    values: Tensor,
    means: Tensor,
    log_variances: Tensor,
    log_priors: Tensor,
    weights: Tensor | None,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    sums = empty_moments(n_segments, *means.shape)
    mixture = (means, log_variances, log_priors, LEAST_POSTERIOR)
    native.run("pool_posteriors", values, *mixture, weights, segments, n_segments, precision == "int8", sums)
    offsets, squared_offsets, mass = sums
    per_deviation = (-log_variances / 2).exp()
    return offsets.mul_(per_deviation), squared_offsets.mul_(per_deviation.square()), mass
