"""A Gaussian mixture with diagonal covariances, fitted by EM."""

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch.dictionary.base import VARIANCE_FLOOR, Dictionary, mean_square_offset
from lasc_torch.dictionary.kmeans import partition
from lasc_torch.ops.pool_posteriors import pool_posteriors
from lasc_torch.ops.rows import Rows

_KMEANS_ITERATIONS = 10
# Sums of this many rows are exact enough in float32. Those sums add up in float64.
_ROWS_IN_A_SUM = 2**16
_LEAST_MASS = 1e-3


class GaussianMixture(Dictionary):
    """`means` `(M, D)`, `variances` `(M, D)` and `priors` `(M,)`."""

    means: Tensor
    log_variances: Tensor
    log_priors: Tensor

    def __init__(self, dim: int, size: int, trainable: bool) -> None:
        super().__init__(trainable, means=(size, dim), log_variances=(size, dim), log_priors=(size,))

    @property
    def variances(self) -> Tensor:
        return self.log_variances.exp()

    @property
    def priors(self) -> Tensor:
        return self.log_priors.softmax(0)

    def tensors(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """The means, log variances and log priors, as `pool_posteriors` takes them."""
        return self.means.to(dtype), self.log_variances.to(dtype), self.log_priors.to(dtype)

    def fit(self, points: Tensor, seed: int, kmeans_backend: str, n_iter: int) -> None:
        centers, labels = partition(points, len(self.means), seed, kmeans_backend, _KMEANS_ITERATIONS)
        variance = mean_square_offset(points, labels, centers)
        self.means.copy_(centers)
        self.log_variances.copy_(variance.log())
        self.log_priors.zero_()
        for _ in range(n_iter):
            self.em_step(points, VARIANCE_FLOOR * variance)

    def em_step(self, points: Tensor, least_variance: Tensor) -> None:
        first, second, mass = self._expected_moments(points)
        # A component that has lost its points stays where it is, with the prior of a sliver of one.
        is_alive = mass > _LEAST_MASS
        mass = mass.clamp(min=_LEAST_MASS)
        # Both are in units of the old deviations.
        shifts = torch.where(is_alive, first / mass, 0)
        spreads = torch.where(is_alive, second / mass - shifts.square(), 1)
        variances = self.log_variances.double().exp()
        self.means.copy_(self.means + shifts * variances.sqrt())
        self.log_variances.copy_((spreads * variances).clamp(min=least_variance).log())
        self.log_priors.copy_((mass[:, 0] / mass.sum()).log())

    def _expected_moments(self, points: Tensor) -> tuple[Tensor, ...]:
        """`pool_posteriors` of all points, in float64."""
        size, dim = self.means.shape
        sums = points.new_zeros(size, 2 * dim + 1, dtype=torch.float64)
        for tile in distributed.my_share(points.split(_ROWS_IN_A_SUM)):
            rows = Rows(tile, None, tile.new_zeros(len(tile), dtype=torch.int64), n_bags=1, n_regions=1)
            sums += torch.cat(pool_posteriors(rows, *self.tensors(points.dtype)), 2)[0]
        return tuple(distributed.total(sums).split([dim, dim, 1], 1))
