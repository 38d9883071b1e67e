"""The improved Fisher vector."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.dictionary.mixture import GaussianMixture
from lasc_torch.encoders.base import ONE_CELL, Encoder, Levels
from lasc_torch.ops import scatter
from lasc_torch.ops.eigen import top_eigen
from lasc_torch.ops.pool_posteriors import pool_posteriors
from lasc_torch.ops.rows import Rows


class FisherVector(Encoder):
    """The gradients of a diagonal Gaussian mixture's log-likelihood, by means and by deviations.

    The defaults give the improved Fisher vector of Perronnin, Sanchez and Mensink. A cell's code is
    `(M, 2, D)`, where VLFeat's is `(2, M, D)`. `Encoder` describes the arguments not listed here.

    Args:
        n_components: The number of Gaussians.
        pca_dim: Reduce the descriptors to this many dimensions first.
        n_iter: Steps of EM.
    """

    dictionary: GaussianMixture
    pca_mean: Tensor
    pca_basis: Tensor

    def __init__(
        self,
        in_features: int,
        n_components: int = 32,
        *,
        pca_dim: int | None = None,
        n_iter: int = 30,
        pyramid: Levels = ONE_CELL,
        power: float = 0.5,
        block_norm: float = 0.0,
        trainable: bool = False,
    ) -> None:
        super().__init__(
            in_features, n_components, pyramid=pyramid, power=power, block_norm=block_norm,
            trainable=trainable,
        )  # fmt: skip
        self.pca_dim = None if pca_dim is None else checks.integer("pca_dim", pca_dim, 1, in_features)
        self.n_iter = checks.integer("n_iter", n_iter)
        dim = self.pca_dim or self.in_features
        self._set_shape(2, dim, 2 * dim)
        self.dictionary = GaussianMixture(dim, self.size, trainable)
        if self.pca_dim:
            self.register_buffer("pca_mean", torch.zeros(self.in_features))
            self.register_buffer("pca_basis", torch.zeros(self.in_features, dim))

    def _reduce(self, values: Tensor) -> Tensor:
        if not self.pca_dim:
            return values
        return (values - self.pca_mean.to(values.dtype)) @ self.pca_basis.to(values.dtype)

    def _pool(self, rows: Rows) -> Tensor:
        reduced = replace(rows, values=self._reduce(rows.values))
        first, second, mass = pool_posteriors(reduced, *self.dictionary.tensors(self.dtype), **self._options)
        blocks = torch.stack([first, (second - mass) * math.sqrt(0.5)], 2)
        return blocks * self.dictionary.priors.to(self.dtype).rsqrt()[:, None, None]

    def _floats_per_row(self) -> int:
        return 4 * self.in_features + 2 * self.size

    def _fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        if self.pca_dim:
            mean = scatter.column_means(points)
            square = scatter.sum_of_squares(scatter.centered_rows(points, mean))
            self.pca_mean.copy_(mean)
            self.pca_basis.copy_(top_eigen(square, self.pca_dim)[1])
            points = torch.cat([self._reduce(points[rows]) for rows in scatter.spans(*points.shape)])
        self.dictionary.fit(points, seed, kmeans_backend, self.n_iter)
