"""A Gaussian mixture in the form in which every backend scores it: as one matrix product."""

import torch
from torch import Tensor

LEAST_POSTERIOR = 1e-6
"""Smaller posteriors count as zero. It is VLFeat's cut-off, and keeps denormal numbers out of the sums."""


class StandardMixture:
    """The mixture for `u = (y - origin) / unit`, so that nothing cancels, wherever the data lie.

    Attributes:
        origin: The mean of the means, `(D,)`.
        unit: The typical deviation, a scalar.
        means: Those of u, `(M, D)`.
        variances: Those of u, `(M, D)`.
        coefficients: `(M, 2 D + 1)`. With `[u, u^2, 1]` they give each component's log-likelihood.
    """

    def __init__(self, means: Tensor, log_variances: Tensor, log_priors: Tensor) -> None:
        log_unit_variance = log_variances.detach().mean()
        log_variances = log_variances - log_unit_variance
        self.origin = means.detach().mean(0)
        self.unit = (log_unit_variance / 2).exp()
        self.means = (means - self.origin) / self.unit
        self.variances = log_variances.exp()
        slopes = self.means / self.variances
        intercepts = log_priors - (self.means * slopes + log_variances).sum(1) / 2
        self.coefficients = torch.cat([slopes, -0.5 / self.variances, intercepts[:, None]], 1)

    def moments(self, power_sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From each component's sums of `[u, u^2, 1]` to those of z, z^2 and 1, `z = (y - mu) / sigma`."""
        dim = self.means.shape[1]
        sums, squares, mass = power_sums.split([dim, dim, 1], -1)
        offsets = sums - mass * self.means
        squared_offsets = squares - self.means * (sums + offsets)
        return offsets * self.variances.rsqrt(), squared_offsets / self.variances, mass.contiguous()
