"""Linear discriminant analysis."""

from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, require_memory
from lasc_torch.dictionary.kmeans import cluster_means
from lasc_torch.learning.estimator import Array, Seed, like
from lasc_torch.ops import scatter
from lasc_torch.ops.eigen import top_eigen, with_fixed_signs
from lasc_torch.reduction.base import Projection


class LDA(Projection):
    """Project on the directions that best separate the classes, with unit variance within them.

    Where the scatter within classes is singular, the directions along which classes differ and do
    not vary come first: they separate perfectly, and a pseudo-inverse would drop them.

    Args:
        n_components: At most one fewer than the classes, which is the default.
        shrinkage: How far, from 0 to 1, to move the covariance within classes toward a multiple of
            the identity. `"auto"` is Ledoit and Wolf's choice.

    Attributes:
        scalings_: `(features, n_components_)`.
        explained_variance_ratio_: Each direction's share of the separation.
    """

    needs_labels = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str | None = None,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: Array) -> Self:
        rows = self._matrix(X, fitting=True, least_rows=2)
        (n, dim), (classes, labels) = rows.shape, self._classes(y, rows)
        most = min(len(classes) - 1, dim)
        count = most if self.n_components is None else self.n_components
        count = checks.integer("n_components, with these classes and features,", count, 1, most)
        require_memory("LDA", 32 * min(n, dim) ** 2, rows.device, "reduce the features by PCA first")
        mean = scatter.column_means(rows)
        if dim <= n:
            ratios, scalings = self._discriminants(rows, labels, mean, len(classes), dim)
        else:
            # Nothing outside the samples' span can separate them, so work in coordinates of that.
            gram = scatter.sum_of_squares(tile.T for tile in scatter.centered_columns(rows, mean))
            squares, vectors = top_eigen(gram, n)
            noise = 10 * torch.finfo(scatter.product_dtype(rows.dtype, n)).eps
            roots = squares.where(squares > max(noise, 1e-12) * squares[0], 0).sqrt()
            ratios, inside = self._discriminants(vectors * roots, labels, 0 * roots, len(classes), dim)
            amounts = vectors * roots.reciprocal().where(roots > 0, 0) @ inside
            scalings = scatter.centered_combination(amounts.T.to(rows.dtype), rows, mean).T
        self.scalings_ = like(with_fixed_signs(scalings[:, :count]).to(rows.dtype), X)
        self.explained_variance_ratio_ = like(ratios[:count], X)
        self.classes_, self.mean_, self.n_components_ = classes, like(mean, X), count
        return self

    def _discriminants(
        self, rows: Tensor, labels: Tensor, mean: Tensor, n_classes: int, dim: int
    ) -> tuple[Tensor, Tensor]:
        n = len(rows)
        centers = cluster_means(rows, labels, rows.new_zeros(n_classes, rows.shape[1]))

        def residuals() -> Iterator[Tensor]:
            return (rows[some] - centers[labels[some]] for some in scatter.spans(*rows.shape))

        within = scatter.sum_of_squares(residuals()) / n
        between = (centers - mean) * (labels.bincount().double() / n).sqrt()[:, None]
        average = within.trace() / dim
        if self.shrinkage == "auto":
            fourth = sum(float(tile.square().sum(1).double().square().sum()) for tile in residuals())
            size = float(within.square().sum())
            distance = size - dim * float(average) ** 2
            self.shrinkage_ = min(1.0, max(0.0, fourth / n - size) / n / distance) if distance > 0 else 0.0
        else:
            self.shrinkage_ = checks.between("shrinkage, unless 'auto',", self.shrinkage or 0)
        within.mul_(1 - self.shrinkage_).diagonal().add_(self.shrinkage_ * average)
        spread = within.diagonal() + between.square().sum(0)
        spread = (
            spread.where(spread > 0, 1) if dim <= n else spread.mean().clamp(min=1e-300).expand_as(spread)
        )
        noise = torch.finfo(scatter.product_dtype(rows.dtype, rows.shape[1])).eps
        factor = _cholesky_with_least_ridge(within, max(noise, 1e-8) * spread)
        whitened = torch.linalg.solve_triangular(factor, between.T, upper=False)
        directions, strengths, _ = torch.linalg.svd(whitened, full_matrices=False)
        ratios = (strengths.square() / strengths.square().sum()).nan_to_num(0)
        return ratios, torch.linalg.solve_triangular(factor.T, directions, upper=True)

    def _directions(self, rows: Tensor) -> Tensor:
        return self._learnt("scalings_", rows).T


def _cholesky_with_least_ridge(matrix: Tensor, ridge: Tensor) -> Tensor:
    for tries in range(12):
        matrix.diagonal().add_(ridge * 10**tries)
        factor: Tensor
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            return factor
    raise ValueError("the features are too large to square; scale them down")
