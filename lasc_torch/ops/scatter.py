"""Means and products of a centred matrix, a tile at a time, with no copy of the whole."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

_TILE_FLOATS = 2**23
_STRIP = 256
_MOST_FLOAT64_SIDE = 512


def spans(length: int, other_side: int) -> list[slice]:
    step = max(1, _TILE_FLOATS // other_side)
    return [slice(start, start + step) for start in range(0, length, step)]


def column_means(matrix: Tensor) -> Tensor:
    """In float64, and exact for a constant column."""
    total = matrix.new_zeros(matrix.shape[1], dtype=torch.float64)
    for tile in matrix.split(max(1, 2**20 // matrix.shape[1])):
        total += (tile - matrix[0]).sum(0)
    return total / len(matrix) + matrix[0]


def column_variances(matrix: Tensor, means: Tensor) -> Tensor:
    total, means = torch.zeros_like(means), means.to(matrix.dtype)
    for tile in matrix.split(max(1, 2**20 // matrix.shape[1])):
        total += (tile - means).square_().sum(0)
    return total / len(matrix)


def centered_rows(matrix: Tensor, means: Tensor) -> Iterator[Tensor]:
    return (matrix[rows] - means.to(matrix.dtype) for rows in spans(*matrix.shape))


def centered_columns(matrix: Tensor, means: Tensor) -> Iterator[Tensor]:
    n, dim = matrix.shape
    return (matrix[:, columns] - means[columns].to(matrix.dtype) for columns in spans(dim, n))


def product_dtype(dtype: torch.dtype, side: int) -> torch.dtype:
    """Float64 for a square matrix small enough that it costs nothing."""
    return torch.float64 if side <= _MOST_FLOAT64_SIDE else dtype


def sum_of_squares(tiles: Iterable[Tensor]) -> Tensor:
    """The sum of `tile^T tile` in float64, computing little more than one triangle."""
    total = None
    for tile in tiles:
        side = tile.shape[1]
        tile = tile.to(product_dtype(tile.dtype, side))
        if total is None:
            total = tile.new_zeros(side, side, dtype=torch.float64)
        for start in range(0, side, _STRIP):
            strip = slice(start, start + _STRIP)
            total[strip, start:] += tile[:, strip].T @ tile[:, start:]
    assert total is not None
    return total.triu_().add_(total.triu(1).T)


def centered_product(matrix: Tensor, means: Tensor, right: Tensor) -> Tensor:
    """`(matrix - means) @ right`."""
    n, dim = matrix.shape
    if n >= dim:
        return torch.cat([tile @ right for tile in centered_rows(matrix, means)])
    total = matrix.new_zeros(n, right.shape[1])
    for columns, tile in zip(spans(dim, n), centered_columns(matrix, means), strict=True):
        total.addmm_(tile, right[columns])
    return total


def centered_combination(amounts: Tensor, matrix: Tensor, means: Tensor) -> Tensor:
    """`amounts @ (matrix - means)`."""
    out = matrix.new_empty(len(amounts), matrix.shape[1])
    for columns, tile in zip(spans(*matrix.T.shape), centered_columns(matrix, means), strict=True):
        out[:, columns] = amounts @ tile
    return out


def gram_matrix(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`rows @ rows^T`, summed in `dtype`, from little more than one triangle of products."""
    gram = rows.new_zeros(len(rows), len(rows), dtype=dtype)
    for start in range(0, len(rows), _STRIP):
        strip = slice(start, start + _STRIP)
        gram[strip, start:] = rows[strip] @ rows[start:].T
        gram[start:, strip] = gram[strip, start:].T.clone()
    return gram
