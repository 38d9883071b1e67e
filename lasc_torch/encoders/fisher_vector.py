"""The improved Fisher vector."""

import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.bags import as_tensor
from lasc_torch.dictionary.mixture import GaussianMixture
from lasc_torch.encoders.base import ONE_CELL, Encoder, Levels
from lasc_torch.ops import scatter
from lasc_torch.ops.eigen import principal_axes
from lasc_torch.ops.pool_posteriors import pool_posteriors
from lasc_torch.ops.rows import Rows


class FisherVector(Encoder):
    """The gradients of a diagonal Gaussian mixture's log-likelihood, by means and by deviations.

    The defaults give the improved Fisher vector of Perronnin, Sanchez and Mensink. A cell's code is
    `(M, 2, D)`, where VLFeat's is `(2, M, D)`. `Encoder` describes the arguments not listed here.

    Args:
        n_components: The number of Gaussians, M.
        pca_dim: Reduce the descriptors to this many dimensions first.
        n_iter: Steps of EM.

    Shape:
        - Output: `(B, cells * M * 2 * D)`, with `pca_dim` for D if it is given.

    Example:
        >>> tokens = torch.randn(8, 100, 24)
        >>> FisherVector(24, n_components=4, pca_dim=10).fit(tokens)(tokens).shape
        torch.Size([8, 80])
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
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features,
            n_components,
            pyramid=pyramid,
            power=power,
            block_norm=block_norm,
            trainable=trainable,
            backend=backend,
            precision=precision,
        )
        self.pca_dim = None if pca_dim is None else checks.integer("pca_dim", pca_dim, 1, in_features)
        self.n_iter = checks.integer("n_iter", n_iter)
        dim = self.pca_dim or self.in_features
        self._set_shape(2, dim, 2 * dim)
        self.dictionary = GaussianMixture(dim, self.size, trainable)
        if self.pca_dim:
            self.register_buffer("pca_mean", torch.zeros(self.in_features))
            self.register_buffer("pca_basis", torch.zeros(self.in_features, dim))

    @classmethod
    def from_sklearn(cls, mixture: Any, **settings: Any) -> Self:
        """Make a fitted encoder from scikit-learn's mixture.

        Args:
            mixture: A fitted `GaussianMixture` whose `covariance_type` is `"diag"` or `"spherical"`.
            **settings: The constructor's other arguments, but not `pca_dim`.

        Returns:
            The encoder, in float32 on the CPU.

        Example:
            >>> from sklearn.mixture import GaussianMixture
            >>> mixture = GaussianMixture(4, covariance_type="diag").fit(torch.randn(200, 8).numpy())
            >>> FisherVector.from_sklearn(mixture)(torch.randn(2, 30, 8)).shape
            torch.Size([2, 64])
        """
        if not hasattr(mixture, "covariances_") or mixture.covariance_type not in ("diag", "spherical"):
            raise ValueError(
                "FisherVector.from_sklearn takes a fitted GaussianMixture with covariance_type='diag' "
                f"or 'spherical'; got {mixture!r:.60}"
            )
        if settings.get("pca_dim") is not None:
            raise ValueError("the mixture comes with no PCA; leave out pca_dim, and reduce with Bags.map")
        size, dim = mixture.means_.shape
        variances = as_tensor(mixture.covariances_, "covariances_").reshape(size, -1)
        encoder = cls(dim, size, **settings)
        with torch.no_grad():
            encoder.dictionary.means.copy_(as_tensor(mixture.means_, "means_"))
            encoder.dictionary.log_variances.copy_(variances.log())
            encoder.dictionary.log_priors.copy_(as_tensor(mixture.weights_, "weights_").log())
        return encoder._mark_fitted()

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        if self.pca_dim:
            mean, directions = principal_axes(points, self.pca_dim)
            self.pca_mean.copy_(mean)
            self.pca_basis.copy_(directions)
            points = torch.cat([self._reduce(points[rows]) for rows in scatter.spans(*points.shape)])
        self.dictionary.fit(points, seed, kmeans, self.n_iter)

    def _reduce(self, values: Tensor) -> Tensor:
        if not self.pca_dim:
            return values
        return (values - self.pca_mean.to(values.dtype)) @ self.pca_basis.to(values.dtype)

    def _pool(self, rows: Rows) -> Tensor:
        dtype = rows.values.dtype
        reduced = replace(rows, values=self._reduce(rows.values))
        first, second, mass = pool_posteriors(reduced, *self.dictionary.tensors(dtype), **self._options)
        blocks = torch.stack([first, (second - mass) * math.sqrt(0.5)], 2)
        return blocks * self.dictionary.priors.to(dtype).rsqrt()[:, None, None]

    def _floats_per_row(self) -> int:
        return 4 * self.in_features + 2 * self.size
