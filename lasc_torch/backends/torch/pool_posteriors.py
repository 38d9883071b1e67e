"""The Fisher vector's posteriors and pooling, as two matrix products. It is differentiable."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.mixture import LEAST_POSTERIOR, StandardMixture
from lasc_torch.backends.torch.segments import sum_products_by_segment


def posteriors_and_powers(mixture: StandardMixture, values: Tensor) -> tuple[Tensor, Tensor]:
    """The posteriors `(n, M)` and `[u, u^2, 1]`, `(n, 2 D + 1)`, of descriptors `(n, D)`."""
    u = (values - mixture.origin) / mixture.unit
    powers = torch.cat([u, u * u, torch.ones_like(u[:, :1])], 1)
    logits = powers @ mixture.coefficients.T
    # An exponential that underflows takes a slow path on a CPU.
    posteriors = logits.clamp_(min=logits.detach().amax(1, keepdim=True) - 30).softmax(1)
    return F.threshold(posteriors, LEAST_POSTERIOR, 0, inplace=not posteriors.requires_grad), powers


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
    mixture = StandardMixture(means, log_variances, log_priors)
    power_sums = sum_products_by_segment(
        values, lambda tile: posteriors_and_powers(mixture, tile), len(means), weights, segments, n_segments
    )
    return mixture.moments(power_sums)
