"""Principal component analysis."""

from numbers import Integral
from typing import Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, as_tensor, fits_afresh, seed_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.ops.scatter import column_means, column_variances, spans
from lasc_torch.reduction.base import Projection
from lasc_torch.reduction.principal_axes import SPARE_DIRECTIONS, Axes, Decomposition, count_for

_MOST_DIRECT_SIDE = 4096
_ROUNDINGS_IN_A_PROJECTION = 16


class PCA(Projection):
    """Project on the directions of most variance.

    Args:
        n_components: A count, a share of the variance between 0 and 1, or None for all.
        whiten: Give every output a variance of 1. One that holds only rounding error stays near 0.
        svd_solver: `"covariance"` and `"gram"` are exact, and take the square matrix of the features
            or of the samples. `"auto"` takes the smaller, or `"randomized"` when both sides exceed
            4,096 and few components are wanted. No route copies the input.
        iterated_power: The randomised route's iterations.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Seeds the randomised route.

    Attributes:
        components_: The directions, `(n_components_, features)`, each with its largest entry positive.
        explained_variance_: The variance along each, `(n_components_,)`.
        explained_variance_ratio_: Its share of the whole variance.
        singular_values_: Those of the centred training rows.
        deviations_: What `whiten` divides each output by.
        mean_: The mean of the training rows, `(features,)`.

    Example:
        >>> pca = PCA(1).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
        >>> pca.components_.round(2).tolist(), pca.transform([[6.0, 8.0]]).round(2).tolist()
        ([[0.6, 0.8]], [[5.0]])
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        iterated_power: int = 5,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.iterated_power = iterated_power
        self.device = device
        self.random_state = random_state

    @fits_afresh
    def fit(self, X: Array, y: Array = None) -> Self:
        """Find the components.

        Args:
            X: `(samples, features)`.
            y: Not used.

        Returns:
            This estimator.
        """
        rows = self._matrix(X, fitting=True, least_rows=2)
        n_samples = len(rows)
        mean = column_means(rows)
        column_squares = n_samples * column_variances(rows, mean)
        wanted = self._wanted(min(rows.shape))
        axes = self._decomposition(rows, wanted)(rows, mean, column_squares, wanted, n_samples - 1)
        self._keep(X, axes, mean, column_squares, float(column_squares.sum()), n_samples)
        self.sketch_ = None
        return self

    @full_precision()
    def partial_fit(self, X: Array, y: Array = None) -> Self:
        """Take in more rows.

        A series of these is exact up to 4,096 features. Beyond that, or after `fit`, earlier rows
        are remembered by their leading components alone.

        Args:
            X: `(samples, features)`.
            y: Not used.

        Returns:
            This estimator.
        """
        is_first = not hasattr(self, "components_")
        rows = self._matrix(X, fitting=is_first, least_rows=2 if is_first else 1)
        n_samples, dim = rows.shape
        mean = column_means(rows)
        total = n_samples * float(column_variances(rows, mean).sum())
        # Rows whose scatter about zero is that of everything seen about its mean.
        stack = (rows - mean).to(rows.dtype)
        if not is_first:
            n_earlier = self.n_samples_seen_
            earlier_mean = self._learnt("mean_", mean)
            shift = (mean - earlier_mean) * (n_samples * n_earlier / (n_samples + n_earlier)) ** 0.5
            stack = torch.cat([stack, self._sketch(rows), shift.to(rows.dtype)[None]])
            total += self.total_squares_ + float(shift.square().sum())
            mean = earlier_mean.lerp(mean, n_samples / (n_samples + n_earlier))
            n_samples += n_earlier

        wanted = self._wanted(min(n_samples, *stack.shape))
        n_sketched = min(stack.shape)
        if dim > _MOST_DIRECT_SIDE and isinstance(wanted, int):
            n_sketched = min(n_sketched, 2 * wanted + SPARE_DIRECTIONS)
        zero = torch.zeros_like(mean)
        column_squares = len(stack) * column_variances(stack, zero)
        axes = self._decomposition(stack, n_sketched)(stack, zero, column_squares, n_sketched, n_samples - 1)
        self.sketch_ = as_kind_of(axes.directions * axes.squares.sqrt().to(rows.dtype)[:, None], X)
        squares, directions = axes.first(count_for(wanted, axes.squares, total))
        self._keep(X, Axes(squares, directions.clone()), mean, column_squares, total, n_samples)
        return self

    @full_precision()
    def inverse_transform(self, X: Array) -> Array:
        """Give the rows in the components' span that have these projections.

        Args:
            X: `(samples, n_components_)`.

        Returns:
            `(samples, features)`.
        """
        check_is_fitted(self)
        components = torch.as_tensor(self.components_)
        codes = as_tensor(X, components.device, components.dtype)
        if codes.ndim != 2 or codes.shape[1] != self.n_components_:
            raise ValueError(f"X must have shape (N, {self.n_components_}); got {tuple(codes.shape)}")
        if self.whiten:
            codes = codes * self._learnt("deviations_", codes)
        return as_kind_of(torch.addmm(self._learnt("mean_", codes), codes, components), X)

    def _wanted(self, most: int) -> int | float:
        """`n_components` as an `int` count or a `float` share."""
        if self.n_components is None:
            return most
        if isinstance(self.n_components, Integral):
            name = "n_components, with n_samples and n_features as they are,"
            return checks.integer(name, self.n_components, 1, most)
        return checks.between("n_components, as a share of the variance,", self.n_components)

    def _decomposition(self, rows: Tensor, wanted: int | float) -> Decomposition:
        route = checks.one_of("svd_solver", self.svd_solver, ("auto", "covariance", "gram", "randomized"))
        if route == "auto":
            n_samples, dim = rows.shape
            if isinstance(wanted, int) and min(n_samples, dim) > max(_MOST_DIRECT_SIDE, 32 * wanted):
                route = "randomized"
            else:
                route = "covariance" if dim <= n_samples else "gram"
        n_iter = checks.integer("iterated_power", self.iterated_power)
        return Decomposition(route, n_iter, seed_from(self.random_state))

    def _keep(
        self, X: Array, axes: Axes, mean: Tensor, column_squares: Tensor, total: float, n_samples: int
    ) -> None:
        variances = axes.squares / (n_samples - 1)
        noise = _rounding_variances(axes.directions, mean, column_squares / n_samples)
        # Dividing rounding error by itself would make it as loud as the rest.
        muffled = max(float(variances[0]), float(noise.max()) / torch.finfo(axes.directions.dtype).eps)
        self.deviations_ = as_kind_of(variances.where(variances > noise, muffled or 1).sqrt(), X)
        self.components_ = as_kind_of(axes.directions, X)
        self.mean_ = as_kind_of(mean, X)
        self.singular_values_ = as_kind_of(axes.squares.sqrt(), X)
        self.explained_variance_ = as_kind_of(variances, X)
        self.explained_variance_ratio_ = as_kind_of(axes.squares / (total or 1), X)
        self.n_components_ = len(variances)
        self.n_samples_seen_ = n_samples
        self.total_squares_ = total

    def _sketch(self, rows: Tensor) -> Tensor:
        """Rows with the scatter of all that has been seen."""
        if self.sketch_ is not None:
            return self._learnt("sketch_", rows)
        return self._learnt("components_", rows) * self._learnt("singular_values_", rows)[:, None]

    def _directions(self, rows: Tensor) -> Tensor:
        components = self._learnt("components_", rows)
        return components / self._learnt("deviations_", rows)[:, None] if self.whiten else components


def _rounding_variances(directions: Tensor, mean: Tensor, variances: Tensor) -> Tensor:
    """The variance along each direction that rounding alone would give: the input's, and the projection's."""
    eps = torch.finfo(directions.dtype).eps
    errors = eps * (mean.abs() + _ROUNDINGS_IN_A_PROJECTION * variances.sqrt())
    errors = errors.where(variances > 0, 0).to(directions.dtype)
    tiles = spans(*directions.shape)
    return torch.cat([(directions[rows] * errors).double().square_().sum(1) for rows in tiles])
