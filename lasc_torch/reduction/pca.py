"""Principal component analysis."""

from numbers import Integral
from typing import Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, require_memory
from lasc_torch.learning.estimator import Array, Seed, as_tensor, generator_from, like
from lasc_torch.ops import scatter
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively, with_fixed_signs
from lasc_torch.reduction.base import Projection

_MOST_DIRECT_SIDE = 4096
_SPARE_DIRECTIONS = 16


class PCA(Projection):
    """Project on the directions of most variance.

    Args:
        n_components: A count, a share of the variance between 0 and 1, or None for all.
        whiten: Give every output a variance of 1.
        svd_solver: `"covariance"` and `"gram"` are exact, and take the square matrix of the features
            or of the samples. `"auto"` takes the smaller, or `"randomized"` when both sides exceed
            4,096 and few components are wanted. None copies the input.
        iterated_power: The randomised route's iterations.

    Attributes:
        components_: `(n_components_, features)`, each with its largest entry positive.
        explained_variance_: With `explained_variance_ratio_`, `singular_values_` and `mean_`, as in
            scikit-learn.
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

    def fit(self, X: Array, y: Array = None) -> Self:
        rows = self._matrix(X, fitting=True, least_rows=2)
        mean = scatter.column_means(rows)
        total = len(rows) * float(scatter.column_variances(rows, mean).sum())
        squares, components = self._decompose(rows, mean, total, self._wanted(min(rows.shape)))
        self._keep(X, squares, components, mean, total, len(rows))
        self.sketch_ = None
        return self

    def partial_fit(self, X: Array, y: Array = None) -> Self:
        """Take in more rows.

        A series of these is exact up to 4,096 features. Beyond that, or after `fit`, earlier rows
        are remembered by their leading components alone.
        """
        first = not hasattr(self, "components_")
        rows = self._matrix(X, fitting=first, least_rows=1 + first)
        (n, dim), mean = rows.shape, scatter.column_means(rows)
        parts = [rows - mean.to(rows.dtype)]
        total = n * float(scatter.column_variances(rows, mean).sum())
        if not first:
            seen, old_mean = self.n_samples_seen_, self._learnt("mean_", mean)
            shift = (mean - old_mean) * (n * seen / (n + seen)) ** 0.5
            parts += [self._sketch(rows), shift.to(rows.dtype)[None]]
            total += self.total_squares_ + float(shift.square().sum())
            mean, n = (n * mean + seen * old_mean) / (n + seen), n + seen
        stack = torch.cat(parts)
        wanted = self._wanted(min(n, *stack.shape))
        exact = dim <= _MOST_DIRECT_SIDE or not isinstance(wanted, int)
        rank = min(stack.shape) if exact else min(*stack.shape, 2 * wanted + _SPARE_DIRECTIONS)
        squares, components = self._decompose(stack, torch.zeros_like(mean), total, rank)
        self.sketch_ = like(components * squares.sqrt().to(rows.dtype)[:, None], X)
        count = _count(squares, total, wanted)
        self._keep(X, squares[:count], components[:count].clone(), mean, total, n)
        return self

    def inverse_transform(self, X: Array) -> Array:
        check_is_fitted(self)
        components = torch.as_tensor(self.components_)
        codes = as_tensor(X, components.device, components.dtype)
        if codes.ndim != 2 or codes.shape[1] != self.n_components_:
            raise ValueError(f"X must have shape (N, {self.n_components_}); got {tuple(codes.shape)}")
        codes = codes * self._deviations(codes) if self.whiten else codes
        return like(torch.addmm(self._learnt("mean_", codes), codes, components), X)

    def _wanted(self, most: int) -> int | float:
        checks.one_of("svd_solver", self.svd_solver, ("auto", "covariance", "gram", "randomized"))
        if self.n_components is None or isinstance(self.n_components, Integral):
            count = most if self.n_components is None else self.n_components
            return checks.integer("n_components, with n_samples and n_features as they are,", count, 1, most)
        return checks.between("n_components, as a share of the variance,", self.n_components)

    def _route(self, n: int, dim: int, wanted: int | float) -> str:
        if self.svd_solver != "auto":
            return self.svd_solver
        if isinstance(wanted, int) and min(n, dim) > max(_MOST_DIRECT_SIDE, 32 * wanted):
            return "randomized"
        return "covariance" if dim <= n else "gram"

    def _decompose(
        self, rows: Tensor, mean: Tensor, total: float, wanted: int | float
    ) -> tuple[Tensor, Tensor]:
        """The leading squared singular values of `rows - mean`, and the right singular vectors."""
        route = self._route(len(rows), rows.shape[1], wanted)
        if route == "randomized":
            squares, vectors = self._randomized(rows, mean, wanted)
        else:
            side = rows.shape[route == "covariance"]
            remedy = "ask for a count of components with svd_solver='randomized'"
            require_memory(f"PCA's {route} matrix", 24 * side**2, rows.device, remedy)
            by_columns = (tile.T for tile in scatter.centered_columns(rows, mean))
            square = scatter.sum_of_squares(
                by_columns if route == "gram" else scatter.centered_rows(rows, mean)
            )
            squares, vectors = top_eigen(square.to(scatter.product_dtype(rows.dtype, side)), min(rows.shape))
        count = _count(squares, total, wanted)
        squares, vectors = squares[:count].double().clamp(min=0), vectors[:, :count].to(rows.dtype)
        if route == "covariance":
            return squares, vectors.T
        components = scatter.centered_combination(vectors.T, rows, mean)
        # Beyond the rank these are rounding noise, and any orthonormal completion will do.
        rank = int((squares > 10 * torch.finfo(rows.dtype).eps * squares[0]).sum())
        found = components[:rank]
        found /= torch.linalg.vector_norm(found, dim=1, keepdim=True)
        if rank < count:
            spare = components[rank:]
            spare = spare + 1e-4 * (float(spare.abs().max()) or 1) * self._noise(rows, *spare.shape)
            for _ in range(2):
                spare = torch.linalg.qr((spare - spare @ found.T @ found).T).Q.T
            components[rank:] = spare
        return squares, with_fixed_signs(components.T).T

    def _noise(self, rows: Tensor, *shape: int) -> Tensor:
        return torch.randn(shape, generator=generator_from(self.random_state), device="cpu").to(rows)

    def _randomized(self, rows: Tensor, mean: Tensor, wanted: int | float) -> tuple[Tensor, Tensor]:
        if not isinstance(wanted, int):
            raise ValueError("svd_solver='randomized' needs n_components as a count, not a share")

        def multiply(basis: Tensor) -> Tensor:
            return scatter.centered_product(rows, mean, scatter.centered_combination(basis.T, rows, mean).T)

        start = self._noise(rows, len(rows), min(len(rows), wanted + _SPARE_DIRECTIONS))
        n_iter = checks.integer("iterated_power", self.iterated_power)
        return top_eigen_iteratively(multiply, start, wanted, n_iter)

    def _keep(
        self, X: Array, squares: Tensor, components: Tensor, mean: Tensor, total: float, n: int
    ) -> None:
        self.components_, self.mean_ = like(components, X), like(mean, X)
        self.singular_values_ = like(squares.sqrt(), X)
        self.explained_variance_ = like(squares / (n - 1), X)
        self.explained_variance_ratio_ = like(squares / (total or 1), X)
        self.n_components_, self.n_samples_seen_, self.total_squares_ = len(squares), n, total

    def _sketch(self, rows: Tensor) -> Tensor:
        """Rows with the scatter of all that has been seen."""
        if self.sketch_ is not None:
            return self._learnt("sketch_", rows)
        return self._learnt("components_", rows) * self._learnt("singular_values_", rows)[:, None]

    def _deviations(self, rows: Tensor) -> Tensor:
        variances = self._learnt("explained_variance_", rows)
        least = torch.finfo(torch.as_tensor(self.components_).dtype).eps * variances[0]
        return variances.clamp(min=least).sqrt().where(least > 0, 1)

    def _directions(self, rows: Tensor) -> Tensor:
        components = self._learnt("components_", rows)
        return components / self._deviations(rows)[:, None] if self.whiten else components


def _count(squares: Tensor, total: float, wanted: int | float) -> int:
    if isinstance(wanted, int):
        return wanted
    return min(len(squares), int((squares.double().cumsum(0) <= wanted * total).sum()) + 1)
