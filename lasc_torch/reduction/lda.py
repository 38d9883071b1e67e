"""Linear discriminant analysis."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, require_memory
from lasc_torch.backends.devices import add_rows
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh
from lasc_torch.ops.eigen import cholesky_with_least_ridge, top_eigen, with_fixed_signs
from lasc_torch.ops.scatter import Centered, column_means, column_variances, product_dtype, sum_of_squares
from lasc_torch.reduction.base import Projection

_MOST_VARIANCE_RATIO = 1e4
_LEAST_WITHIN_SHARE = 1e-8
_LEAST_RIDGE = 1e-8


class LDA(Projection):
    """Project on the directions that best separate the classes, with unit variance within them.

    Where the scatter within classes is singular, the directions along which classes differ and do
    not vary come first: they separate perfectly, and a pseudo-inverse would drop them. A constant
    column gets no weight.

    Args:
        n_components: At most one fewer than the classes, which is the default.
        shrinkage: How far, from 0 to 1, to move the covariance within classes toward a multiple of
            the identity. `"auto"` is Ledoit and Wolf's choice on standardised columns, so that their
            units do not matter.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Not used, as nothing here is random.

    Attributes:
        scalings_: The directions, `(features, n_components_)`.
        explained_variance_ratio_: Each direction's share of the separation.
        shrinkage_: The shrinkage that was used.
        classes_: The labels, sorted.
        mean_: The mean of the training rows, `(features,)`.

    Example:
        >>> rows = [[0.0, 5.0], [2.0, 5.0], [10.0, 5.0], [12.0, 5.0]]
        >>> LDA().fit_transform(rows, ["a", "a", "b", "b"]).round(2).ravel().tolist()
        [-6.0, -4.0, 4.0, 6.0]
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

    @fits_afresh
    def fit(self, X: Array, y: Array) -> Self:
        """Find the directions.

        Args:
            X: `(samples, features)`.
            y: A label for each sample.

        Returns:
            This estimator.
        """
        if self.shrinkage != "auto":
            checks.between("shrinkage, unless 'auto',", self.shrinkage or 0)
        rows = self._matrix(X, fitting=True, least_rows=2)
        n_samples, dim = rows.shape
        classes, labels = self._classes(y, rows)
        most = min(len(classes) - 1, dim)
        count = most if self.n_components is None else self.n_components
        count = checks.integer("n_components, with these classes and features,", count, 1, most)
        require_memory("LDA", 32 * min(n_samples, dim) ** 2, rows.device, "reduce the features by PCA first")

        mean = column_means(rows)
        variances = column_variances(rows, mean)
        centered = self._centered(rows, mean, variances, labels)
        n_shrunk = max(1, int(variances.count_nonzero())) if self.shrinkage == "auto" else dim
        if dim <= n_samples:
            ratios, scalings = self._discriminants(centered, labels, n_shrunk, in_span=False)
        else:
            ratios, scalings = self._discriminants_in_span(centered, labels, n_shrunk)
        if centered.scales is not None:
            scalings = scalings * centered.scales[:, None]
        scalings = scalings[:, :count].where(variances[:, None] > 0, 0)

        self.scalings_ = as_kind_of(with_fixed_signs(scalings).to(rows.dtype), X)
        self.explained_variance_ratio_ = as_kind_of(ratios[:count], X)
        self.classes_ = classes
        self.mean_ = as_kind_of(mean, X)
        self.n_components_ = count
        return self

    def _centered(self, rows: Tensor, mean: Tensor, variances: Tensor, labels: Tensor) -> Centered:
        """The rows in enough digits, and standardised where their units would do harm."""
        typical = variances.where(variances > 0, torch.nan).nanmedian()
        has_unlike_scales = bool(variances.max() > _MOST_VARIANCE_RATIO * typical)
        dtype = product_dtype(rows.dtype, min(rows.shape), variances)
        standardizes = self.shrinkage == "auto" or (has_unlike_scales and not self.shrinkage)
        if not standardizes:
            return Centered(rows, mean, torch.float64 if has_unlike_scales else dtype)
        centered = Centered(rows, mean, dtype)
        between = _weighted_centers(_class_means(centered, labels), labels).square().sum(0)
        within = torch.maximum(variances - between, _LEAST_WITHIN_SHARE * variances)
        return replace(centered, scales=within.rsqrt().where(variances > 0, 0).to(dtype))

    def _discriminants_in_span(self, centered: Centered, labels: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """Nothing outside the samples' span can separate them, so work in coordinates of that."""
        squares, vectors = top_eigen(centered.gram(), len(labels))
        noise_share = max(10 * torch.finfo(centered.dtype).eps, 1e-14)
        lengths = squares.where(squares > noise_share * squares[0], 0).sqrt()
        coordinates = Centered(vectors * lengths, torch.zeros_like(lengths), torch.float64)
        ratios, inside = self._discriminants(coordinates, labels, dim, in_span=True)
        amounts = vectors * lengths.reciprocal().where(lengths > 0, 0) @ inside
        return ratios, centered.combination(amounts.T.to(centered.dtype)).T

    def _discriminants(
        self, centered: Centered, labels: Tensor, dim: int, in_span: bool
    ) -> tuple[Tensor, Tensor]:
        """Each direction's share of the separation, and the directions as columns.

        Args:
            centered: The samples, or their coordinates in their own span.
            labels: Their classes.
            dim: The size of the identity that shrinkage moves toward.
            in_span: Whether `centered` holds coordinates in the span.
        """
        centers = _class_means(centered, labels)
        between = _weighted_centers(centers, labels)
        within = sum_of_squares(_residuals(centered, labels, centers)) / len(labels)
        if self.shrinkage == "auto":
            self.shrinkage_ = _ledoit_wolf(within, _residuals(centered, labels, centers), dim)
        else:
            self.shrinkage_ = float(self.shrinkage or 0)
        mean_variance = within.trace() / dim
        within.mul_(1 - self.shrinkage_).diagonal().add_(self.shrinkage_ * mean_variance)

        variances = within.diagonal() + between.square().sum(0)
        if in_span:
            # The ridge must be the same in every direction, as the basis of the span is arbitrary.
            variances = variances.mean().expand_as(variances)
        ridge_share = max(torch.finfo(centered.dtype).eps, _LEAST_RIDGE)
        factor = cholesky_with_least_ridge(within, ridge_share * variances.where(variances > 0, 1))
        whitened = torch.linalg.solve_triangular(factor, between.T, upper=False)
        directions, strengths, _ = torch.linalg.svd(whitened, full_matrices=False)
        ratios = (strengths.square() / strengths.square().sum()).nan_to_num(0)
        return ratios, torch.linalg.solve_triangular(factor.T, directions, upper=True)

    def _directions(self, rows: Tensor) -> Tensor:
        return self._learnt("scalings_", rows).T


def _class_means(centered: Centered, labels: Tensor) -> Tensor:
    """`(classes, columns)`, in float64."""
    sizes = labels.bincount()
    sums = centered.means.new_zeros(len(sizes), len(centered.means))
    for rows in centered.row_spans():
        of_tile = torch.zeros_like(sums, dtype=centered.dtype)
        add_rows(of_tile, labels[rows], centered.tile(rows))
        sums += of_tile
    return sums / sizes[:, None]


def _weighted_centers(centers: Tensor, labels: Tensor) -> Tensor:
    """Rows B for which `B^T B` is the covariance between classes."""
    priors = labels.bincount().double() / len(labels)
    return (centers - priors @ centers) * priors.sqrt()[:, None]


def _residuals(centered: Centered, labels: Tensor, centers: Tensor) -> Iterator[Tensor]:
    """Each row less the mean of its class, in tiles."""
    centers = centers.to(centered.dtype)
    return (centered.tile(rows).sub_(centers[labels[rows]]) for rows in centered.row_spans())


def _ledoit_wolf(covariance: Tensor, residuals: Iterator[Tensor], dim: int) -> float:
    """The covariance's expected squared error, over its squared distance from a multiple of the identity."""
    squared_lengths = torch.cat([tile.square().sum(1) for tile in residuals]).double()
    squared_norm = float(covariance.square().sum())
    error = (float(squared_lengths.square().mean()) - squared_norm) / len(squared_lengths)
    distance = squared_norm - float(covariance.trace()) ** 2 / dim
    return min(1.0, max(0.0, error) / distance) if distance > 0 else 0.0
