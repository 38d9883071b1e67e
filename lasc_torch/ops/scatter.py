"""Means and products of a centred matrix, a tile at a time, with no copy of the whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lasc_torch.backends.devices import row_products

_TILE_FLOATS = 2**23
_CACHED_FLOATS = 2**20
_MOST_WHOLE_ROWS = 128
_MOST_FLOAT64_SIDE = 512
_SAFE_FLOAT32_VARIANCES = (1e-25, 1e25)


def spans(length: int, other_side: int) -> list[slice]:
    """Cut one side of a matrix so that each tile is of a moderate size."""
    step = max(1, _TILE_FLOATS // other_side)
    return [slice(start, start + step) for start in range(0, length, step)]


def column_means(matrix: Tensor) -> Tensor:
    """The means of `(N, D)` in float64, `(D,)`. That of a constant column is exact."""
    total = matrix.new_zeros(matrix.shape[1], dtype=torch.float64)
    for tile in _cached_tiles(matrix):
        total += (tile - matrix[0]).sum(0)
    return total / len(matrix) + matrix[0]


def column_variances(matrix: Tensor, means: Tensor) -> Tensor:
    """The variances of `(N, D)` about `column_means`, in float64, `(D,)`."""
    rounded_means = means.to(matrix.dtype)
    total = torch.zeros_like(means)
    for tile in _cached_tiles(matrix):
        total += (tile - rounded_means).square_().sum(0)
    variances = total / len(matrix) - (means - rounded_means).square()
    if matrix.dtype == torch.float64:
        return variances
    # The squares of these may have left float32's range.
    doubtful = (~_is_safe_in_float32(variances)).nonzero()[:, 0]
    for some in spans(len(doubtful), len(matrix)):
        columns = doubtful[some]
        variances[columns] = (matrix[:, columns] - means[columns]).square_().mean(0)
    return variances


def product_dtype(dtype: torch.dtype, side: int, variances: Tensor) -> torch.dtype:
    """The dtype in which to compute a square matrix of products.

    It is float64 where the matrix is so small that this costs nothing, or where the largest of the
    columns' `variances` is too far from 1 for float32.
    """
    if side <= _MOST_FLOAT64_SIDE or not _is_safe_in_float32(variances.max()):
        return torch.float64
    return dtype


def gram_matrix(rows: Tensor) -> Tensor:
    """`rows @ rows^T`, from little more than one triangle of products.

    Example:
        >>> gram_matrix(torch.tensor([[1.0, 0.0], [1.0, 2.0]]))
        tensor([[1., 1.],
                [1., 5.]])
    """
    gram = rows.new_zeros(len(rows), len(rows))
    _add_upper_triangle(gram, rows)
    return _mirrored(gram)


def sum_of_squares(tiles: Iterable[Tensor]) -> Tensor:
    """The sum of `tile^T tile` over `(rows, D)` tiles, in float64, `(D, D)`."""
    total = None
    for tile in tiles:
        side = tile.shape[1]
        if total is None:
            total = tile.new_zeros(side, side, dtype=torch.float64)
        _add_upper_triangle(total, (tile.double() if side <= _MOST_FLOAT64_SIDE else tile).T)
    assert total is not None
    return _mirrored(total)


def centered_rows(matrix: Tensor, means: Tensor) -> Iterator[Tensor]:
    """`matrix - means` in tiles of whole rows."""
    return Centered(matrix, means, matrix.dtype).row_tiles()


@dataclass(frozen=True)
class Centered:
    """`(matrix - means) * scales`, less its part along some directions. Only a tile of it exists at a time.

    Attributes:
        matrix: `(N, D)`.
        means: `(D,)`, in float64.
        dtype: That of the tiles and of the products.
        scales: A factor on each column, `(D,)`, in `dtype`; or None.
        removed: Coordinates `(N, r)` and orthonormal directions `(r, D)`, whose product is subtracted.

    Example:
        >>> centered = Centered(torch.tensor([[1.0], [3.0]]), torch.tensor([2.0]).double(), torch.float32)
        >>> centered.times(torch.tensor([[10.0]])).tolist(), centered.scatter().tolist()
        ([[-10.0], [10.0]], [[2.0]])
    """

    matrix: Tensor
    means: Tensor
    dtype: torch.dtype
    scales: Tensor | None = None
    removed: tuple[Tensor, Tensor] | None = None

    def without(self, directions: Tensor) -> "Centered":
        """The same matrix with nothing left along these orthonormal rows, `(r, D)`."""
        whole = replace(self, removed=None)
        return replace(self, removed=(whole.times(directions.T), directions))

    def tile(self, rows: slice = slice(None), columns: slice = slice(None)) -> Tensor:
        """These rows and columns, as a new tensor."""
        tile = self.matrix[rows, columns] - self.means[columns].to(self.dtype)
        if self.scales is not None:
            tile *= self.scales[columns]
        if self.removed is not None:
            coordinates, directions = self.removed
            tile.addmm_(coordinates[rows], directions[:, columns], alpha=-1)
        return tile

    def row_spans(self) -> list[slice]:
        """The rows of each tile of whole rows."""
        return spans(*self.matrix.shape)

    def column_spans(self) -> list[slice]:
        """The columns of each tile of whole columns."""
        return spans(*self.matrix.T.shape)

    def row_tiles(self) -> Iterator[Tensor]:
        """All of it, in tiles of whole rows."""
        return (self.tile(rows=rows) for rows in self.row_spans())

    def scatter(self) -> Tensor:
        """`X^T X` in float64, `(D, D)`."""
        return sum_of_squares(self.row_tiles())

    def gram(self) -> Tensor:
        """`X X^T` in float64, `(N, N)`."""
        return sum_of_squares(self.tile(columns=columns).T for columns in self.column_spans())

    def times(self, right: Tensor) -> Tensor:
        """`X @ right`, from `(D, k)` to `(N, k)`."""
        n_rows, n_columns = self.matrix.shape
        if n_rows >= n_columns:
            product = torch.cat([tile @ right for tile in self.row_tiles()])
        else:
            product = right.new_zeros(n_rows, right.shape[1])
            for columns in self.column_spans():
                product.addmm_(self.tile(columns=columns), right[columns])
        # Far from the origin, what the means lost by rounding would shift every row visibly.
        rounding = (self.means - self.means.to(self.dtype)).to(self.dtype)
        return product.sub_((rounding if self.scales is None else rounding * self.scales) @ right)

    def combination(self, amounts: Tensor) -> Tensor:
        """`amounts @ X`, from `(k, N)` to `(k, D)`."""
        combined = amounts.new_empty(len(amounts), self.matrix.shape[1])
        for columns in self.column_spans():
            combined[:, columns] = amounts @ self.tile(columns=columns)
        return combined


def _cached_tiles(matrix: Tensor) -> tuple[Tensor, ...]:
    return matrix.split(max(1, _CACHED_FLOATS // matrix.shape[1]))


def _is_safe_in_float32(variances: Tensor) -> Tensor:
    least, most = _SAFE_FLOAT32_VARIANCES
    return (variances > least) & (variances < most)


def _add_upper_triangle(total: Tensor, rows: Tensor) -> None:
    """Add `rows @ rows^T` on and above the diagonal, in blocks that are as large as they can be.

    The corner is one product, and the two triangles beside it are cut in the same way:

        c b a a
          d a a
            f e
              g
    """
    if len(rows) <= _MOST_WHOLE_ROWS:
        total += row_products(rows, rows)
        return
    # A multiple of 16 fills the product's vector registers.
    half = (len(rows) // 2 + 15) // 16 * 16
    total[:half, half:] += row_products(rows[:half], rows[half:])
    _add_upper_triangle(total[:half, :half], rows[:half])
    _add_upper_triangle(total[half:, half:], rows[half:])


def _mirrored(upper: Tensor) -> Tensor:
    """Copy the upper triangle to the lower in place, a strip at a time, so that no second matrix is held."""
    upper.triu_()
    for rows in spans(len(upper), len(upper)):
        upper[rows.start :, rows] += upper[rows, rows.start :].triu(1).T
    return upper
