"""A Gaussian mixture with diagonal covariances, fitted by EM."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch import distributed
from lasc_torch.dictionary.base import VARIANCE_FLOOR, Dictionary, mean_square_offset
from lasc_torch.dictionary.kmeans import kmeans
from lasc_torch.ops.backend import tile_rows

# VLFeat's cut-off. It also keeps denormal numbers out of the matrix products.
_LEAST_POSTERIOR = 1e-6
_KMEANS_ITERATIONS = 10


class Posteriors:
    """Maps descriptors to their posteriors `(n, M)` and to `[u, u^2, 1]`, `(n, 2 D + 1)`.

    `u` is the descriptor about the mixture's mean, in units of its spread. `means` and `variances`
    are in those units too.
    """

    def __init__(self, means: Tensor, log_variances: Tensor, log_priors: Tensor) -> None:
        self.origin = means.detach().mean(0)
        log_unit = log_variances.detach().mean()
        self.unit, log_variances = (log_unit / 2).exp(), log_variances - log_unit
        self.means, self.variances = (means - self.origin) / self.unit, log_variances.exp()
        slopes = self.means / self.variances
        bias = log_priors - (self.means * slopes + log_variances).sum(1) / 2
        self._affine = torch.cat([slopes, -0.5 / self.variances, bias[:, None]], 1).T

    def powers(self, values: Tensor) -> Tensor:
        u = (values - self.origin) / self.unit
        return torch.cat([u, u * u, torch.ones_like(u[:, :1])], 1)

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        powers = self.powers(values)
        logits = powers @ self._affine
        # An exponential that underflows takes a slow path on a CPU.
        posteriors = logits.clamp_(min=logits.detach().amax(1, keepdim=True) - 30).softmax(1)
        in_place = not posteriors.requires_grad
        return F.threshold(posteriors, _LEAST_POSTERIOR, 0, inplace=in_place), powers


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

    def posteriors(self, dtype: torch.dtype) -> Posteriors:
        return Posteriors(*(t.to(dtype) for t in (self.means, self.log_variances, self.log_priors)))

    def fit(self, points: Tensor, seed: int, kmeans_backend: str, n_iter: int) -> None:
        centers, labels, _ = kmeans(
            points, len(self.means), n_iter=_KMEANS_ITERATIONS, seed=seed, backend=kmeans_backend
        )
        variance = mean_square_offset(points, labels, centers)
        self.means.copy_(centers)
        self.log_variances.copy_(variance.log())
        self.log_priors.zero_()
        for _ in range(n_iter):
            self.em_step(points, VARIANCE_FLOOR * variance)

    def em_step(self, points: Tensor, least_variance: Tensor) -> None:
        posteriors, (size, dim) = self.posteriors(points.dtype), self.means.shape
        sums = points.new_zeros(size, 2 * dim + 1, dtype=torch.float64)
        for tile in distributed.my_share(points.split(tile_rows(points, size))):
            shares, powers = posteriors(tile)
            sums += shares.T @ powers
        first, second, mass = distributed.total(sums).split([dim, dim, 1], 1)
        # A component that has lost its points stays where it is, with the prior of a sliver of one.
        alive, mass = mass > 1e-3, mass.clamp(min=1e-3)
        means = torch.where(alive, first / mass, posteriors.means)
        variances = torch.where(alive, second / mass - means.square(), posteriors.variances)
        self.means.copy_(means * posteriors.unit + posteriors.origin)
        variances = variances * posteriors.unit.double().square()
        self.log_variances.copy_(variances.clamp(min=least_variance).log())
        self.log_priors.copy_((mass[:, 0] / mass.sum()).log())
