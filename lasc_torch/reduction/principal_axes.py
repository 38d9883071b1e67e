"""The decomposition behind PCA, by any of three routes, with as many digits as its weakest axis needs.

Every route squares the matrix, so an axis whose variance is far below the first one's drowns in
rounding error. Columns of unlike scale have such axes. They are found by stages:

1. In the matrix's own dtype. For most data that is all.
2. If a wanted axis is too weak for float32, again in float64.
3. If one is too weak even for that, the axes found so far are taken out, and the rest is decomposed anew.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch._support.resources import require_memory
from lasc_torch._support.seeds import seeded
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively, with_fixed_signs
from lasc_torch.ops.scatter import Centered, product_dtype

SPARE_DIRECTIONS = 16

_RESOLVED_SHARE = {torch.float32: 1e-5, torch.float64: 1e-8}
"""One decomposition is trusted down to this share of its largest eigenvalue."""
_NOISE_SHARE = 1e-23
"""Below this share of the very largest, an eigenvalue is only what taking out the other axes left."""


class Axes(NamedTuple):
    """The leading part of a singular value decomposition.

    Attributes:
        squares: The squared singular values in float64, descending, `(count,)`.
        directions: The right singular vectors, `(count, features)`.
    """

    squares: Tensor
    directions: Tensor

    def first(self, count: int) -> "Axes":
        """Only the `count` strongest."""
        return Axes(self.squares[:count], self.directions[:count])


def count_for(wanted: int | float, squares: Tensor, total: float) -> int:
    """`wanted` if it is a count, or else how many of the `squares` it takes to pass that share of `total`."""
    if isinstance(wanted, int):
        return wanted
    n_below = int((squares.double().cumsum(0) <= wanted * total).sum())
    return min(len(squares), n_below + 1)


@dataclass(frozen=True)
class Decomposition:
    """A way to find principal axes.

    Attributes:
        route: `"covariance"`, `"gram"` or `"randomized"`.
        n_iter: The randomised route's iterations.
        seed: Seeds that route, and the directions that stand in beyond the rank.
    """

    route: str
    n_iter: int
    seed: int

    def __call__(
        self, rows: Tensor, mean: Tensor, column_squares: Tensor, wanted: int | float, most_rank: int
    ) -> Axes:
        """Decompose `rows - mean`.

        Args:
            rows: `(samples, features)`.
            mean: `(features,)`, in float64.
            column_squares: The sum of squares of each centred column, `(features,)`.
            wanted: A count of axes, or a share of the variance.
            most_rank: A bound on the rank, beyond which no axis is looked for.

        Returns:
            The axes, in the dtype of `rows`. Those beyond the rank have a square of exactly 0.
        """
        side = rows.shape[1] if self.route == "covariance" else len(rows)
        centered = Centered(rows, mean, product_dtype(rows.dtype, side, column_squares))
        axes = self._once(centered, wanted, float(column_squares.sum()))
        count = len(axes.squares)
        n_sought = min(count, most_rank)
        if centered.dtype == torch.float32 and _n_resolved(axes) < n_sought:
            centered = replace(centered, dtype=torch.float64)
            axes = self._once(centered, count)
        axes = axes.first(_n_resolved(axes))
        if 0 < len(axes.squares) < n_sought:
            axes = self._with_weaker_axes(centered, axes, n_sought)
        squares, directions = self._completed(axes, count)
        return Axes(squares, with_fixed_signs(directions.T).T.to(rows.dtype))

    def _once(self, centered: Centered, wanted: int | float, total: float = 0.0) -> Axes:
        if self.route == "randomized":
            squares, vectors = self._randomized(centered, wanted)
        else:
            squares, vectors = self._direct(centered)
        count = count_for(wanted, squares, total)
        squares = squares[:count].double().clamp(min=0)
        vectors = vectors[:, :count].T
        if self.route == "covariance":
            return Axes(squares, vectors)
        # These are the left singular vectors, and so the amounts of the rows in each direction.
        directions = centered.combination(vectors)
        return Axes(squares, directions.div_(torch.linalg.vector_norm(directions, dim=1, keepdim=True)))

    def _direct(self, centered: Centered) -> tuple[Tensor, Tensor]:
        n_rows, n_columns = centered.matrix.shape
        side = n_columns if self.route == "covariance" else n_rows
        remedy = "ask for a count of components with svd_solver='randomized'"
        require_memory(f"PCA's {self.route} matrix", 24 * side**2, centered.matrix.device, remedy)
        square = centered.scatter() if self.route == "covariance" else centered.gram()
        return top_eigen(square.to(centered.dtype), min(n_rows, n_columns))

    def _randomized(self, centered: Centered, wanted: int | float) -> tuple[Tensor, Tensor]:
        if not isinstance(wanted, int):
            raise ValueError("svd_solver='randomized' needs n_components as a count, not a share")

        def multiply(basis: Tensor) -> Tensor:
            return centered.times(centered.combination(basis.T).T)

        n_rows = len(centered.matrix)
        start = self._noise(n_rows, min(n_rows, wanted + SPARE_DIRECTIONS))
        return top_eigen_iteratively(
            multiply, start.to(centered.matrix.device, centered.dtype), wanted, self.n_iter
        )

    def _with_weaker_axes(self, centered: Centered, axes: Axes, n_sought: int) -> Axes:
        squares = axes.squares
        directions = _orthonormal(axes.directions, axes.directions[:0])
        while len(squares) < n_sought:
            weaker = self._once(centered.without(directions), n_sought - len(squares))
            n_above_noise = int((weaker.squares > _NOISE_SHARE * squares[0]).sum())
            if n_above_noise == 0:
                break
            weaker = weaker.first(min(n_above_noise, _n_resolved(weaker)))
            squares = torch.cat([squares, weaker.squares])
            directions = torch.cat([directions, _orthonormal(weaker.directions, directions)])
        return Axes(squares, directions)

    def _completed(self, axes: Axes, count: int) -> Axes:
        """Beyond the rank there is no variance, and any orthonormal completion will do."""
        n_missing = count - len(axes.squares)
        if n_missing == 0:
            return axes
        noise = self._noise(n_missing, axes.directions.shape[1]).to(axes.directions)
        directions = torch.cat([axes.directions, _orthonormal(noise, axes.directions)])
        return Axes(torch.cat([axes.squares, axes.squares.new_zeros(n_missing)]), directions)

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=seeded(self.seed), device="cpu")


def _n_resolved(axes: Axes) -> int:
    return int((axes.squares > _RESOLVED_SHARE[axes.directions.dtype] * axes.squares[0]).sum())


def _orthonormal(rows: Tensor, others: Tensor) -> Tensor:
    """Orthonormal rows that span what is left of `rows` without the orthonormal `others`."""
    rows = torch.linalg.qr((rows - rows @ others.T @ others).T).Q.T
    # Once is not enough to cancel to the last digit.
    return rows - rows @ others.T @ others
