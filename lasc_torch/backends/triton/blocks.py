"""Loads, stores and products that kernels share. Matrices are row-major and contiguous, and offsets 64-bit.

`live` marks the rows of a tile that exist. The others load as zeros and are never stored.
"""

import triton
import triton.language as tl


@triton.jit
def rounded(x: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    """The nearest numbers that a product takes. Left to themselves, the tensor cores cut TF32 off."""
    if MODE == "bfloat16":
        x = x.to(tl.bfloat16)
    elif MODE != "ieee":
        lost: tl.constexpr = 16 if MODE == "emulated bfloat16" else 13
        bits = (x.to(tl.int32, bitcast=True) + (1 << (lost - 1))) & -(1 << lost)
        # A NaN may round to zero. With three products, the rest brings it back.
        nearest = bits.to(tl.float32, bitcast=True)
        x = nearest if MODE == "tf32x3" else tl.where(x == x, nearest, x)
    return x


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    """`total + left @ right`."""
    if MODE == "tf32x3" or MODE == "ieee":
        total = tl.dot(left, right, total, input_precision=MODE)
    else:
        total = tl.dot(rounded(left, MODE), rounded(right, MODE), total, input_precision="tf32")
    return total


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
