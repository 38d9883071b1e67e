"""Loads, stores and products that kernels share. Matrices are row-major and contiguous, and offsets 64-bit.

`live` marks the rows of a tile that exist. The others load as zeros and are never stored.
"""

import triton
import triton.language as tl


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    """`total + left @ right`. The interpreter has no tensor cores, so its modes round the inputs by hand."""
    if MODE == "bfloat16":
        total = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), total)
    elif MODE == "emulated bfloat16":
        total = tl.dot(_rounded(left, 16), _rounded(right, 16), total, input_precision="ieee")
    elif MODE == "emulated tf32":
        total = tl.dot(_rounded(left, 13), _rounded(right, 13), total, input_precision="ieee")
    else:
        total = tl.dot(left, right, total, input_precision=MODE)
    return total


@triton.jit
def _rounded(x: tl.tensor, LOST_BITS: tl.constexpr) -> tl.tensor:
    bits = x.to(tl.int32, bitcast=True) + (1 << (LOST_BITS - 1))
    return (bits >> LOST_BITS << LOST_BITS).to(tl.float32, bitcast=True)


@triton.jit
def load_row(matrix: tl.tensor, row: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """`matrix[row, columns]`, shaped to broadcast over a tile."""
    return tl.load(matrix + row * WIDTH + columns, columns < WIDTH, 0.0)[None, :]


@triton.jit
def load_rows(
    matrix: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """`matrix[rows][:, columns]`."""
    inside = live[:, None] & (columns < WIDTH)[None, :]
    return tl.load(matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :], inside, 0.0)


@triton.jit
def store_rows(
    matrix: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    tile: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """`matrix[rows][:, columns] = tile`."""
    inside = live[:, None] & (columns < WIDTH)[None, :]
    tl.store(matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :], tile, inside)


@triton.jit
def load_centered(
    values: tl.tensor, rows: tl.tensor, live: tl.tensor, center: tl.tensor, dims: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """`values[rows][:, dims] - center[dims]`. Rows that are not `live` hold finite numbers."""
    return load_rows(values, rows, live, dims, D) - load_row(center, 0, dims, D)


@triton.jit
def coordinates(
    values: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    subspace: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> tl.tensor:
    """`z = U^T (y - mu)` of `values[rows]` in one subspace. `directions` holds each `U^T`, `(M, P, D)`."""
    axes = tl.arange(0, TILE_COLUMNS)
    z = tl.zeros((rows.shape[0], TILE_COLUMNS), tl.float32)
    for first_dim in range(0, D, TILE_DEPTH):
        dims = first_dim + tl.arange(0, TILE_DEPTH)
        centered = load_centered(values, rows, live, centers + subspace * D, dims, D)
        basis = load_rows(directions + subspace * P * D, axes, axes < P, dims, D)
        z = dot(centered, tl.trans(basis), z, MODE)
    return z
