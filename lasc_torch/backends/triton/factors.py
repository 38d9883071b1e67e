"""A dictionary as the tensor cores take it: rounded, or split in two, once for all the tiles of a call.

Its rows run along the descriptors' dimensions, and are padded with zeros, so that no load needs a mask.
For three TF32 products it has a second plane, of what the first lost by rounding.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import rounded
from lasc_torch.backends.triton.launch import chip_of, launch
from lasc_torch.backends.triton.tiles import MOST_DEPTH, mode_for, padded

_FLOATS_AT_ONCE = 1024
# The tensor cores cut their sums off, and over more dimensions than this the losses would show.
_MOST_DIMS_IN_ONE_SUM = tl.constexpr(256)


@triton.jit(do_not_specialize=["n_rows", "row_step", "dim_step", "n_padded_rows"])
def factors_kernel(
    matrices: tl.tensor,
    out: tl.tensor,
    n_rows: tl.tensor,
    row_step: tl.tensor,
    dim_step: tl.tensor,
    n_padded_rows: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    MODE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    n_blocks = tl.cdiv(n_padded_rows * WIDTH, BLOCK)
    matrix = (tl.program_id(0) // n_blocks).to(tl.int64)
    places = (tl.program_id(0) % n_blocks).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows, dims = places // WIDTH, places % WIDTH
    sources = matrices + matrix * n_rows * D + rows * row_step + dims * dim_step
    whole = tl.load(sources, (rows < n_rows) & (dims < D), 0.0)
    leading = rounded(whole, MODE)
    n_planes: tl.constexpr = 2 if MODE == "tf32x3" else 1
    targets = out + (matrix * n_padded_rows + rows) * n_planes * WIDTH + dims
    tl.store(targets, leading, rows < n_padded_rows)
    if MODE == "tf32x3":
        tl.store(targets + WIDTH, whole - leading, rows < n_padded_rows)


def as_factors(matrices: Tensor, n_padded_rows: int, precision: str) -> Tensor:
    """From centres `(M, D)` or bases `(M, D, p)` to `(1 or M, n_padded_rows, planes, padded D)`."""
    mode = mode_for(chip_of(matrices.device), precision)
    dim = matrices.shape[1]
    if matrices.ndim == 2:
        n_matrices, n_rows, steps = 1, len(matrices), (dim, 1)
    else:
        n_matrices, n_rows, steps = len(matrices), matrices.shape[2], (1, matrices.shape[2])
    width = min(padded(dim), triton.cdiv(dim, MOST_DEPTH) * MOST_DEPTH)
    dtype = torch.bfloat16 if mode == "bfloat16" else torch.float32
    factors = matrices.new_empty(n_matrices, n_padded_rows, 2 if mode == "tf32x3" else 1, width, dtype=dtype)
    launch(
        factors_kernel,
        (n_matrices * triton.cdiv(n_padded_rows * width, _FLOATS_AT_ONCE),),
        matrices.contiguous(),
        factors,
        n_rows,
        *steps,
        n_padded_rows,
        D=dim,
        WIDTH=width,
        MODE=mode,
        BLOCK=_FLOATS_AT_ONCE,
    )
    return factors


def layout_of(factors: Tensor) -> dict[str, Any]:
    """The constants by which a kernel finds its way in them."""
    return {"PLANES": factors.shape[2], "WIDTH": factors.shape[3]}


@triton.jit
def _dot(
    descriptors: tl.tensor, factors: tl.tensor, total: tl.tensor, ACROSS: tl.constexpr, MODE: tl.constexpr
) -> tl.tensor:
    left, right = (factors, descriptors) if ACROSS else (descriptors, factors)
    return tl.dot(left, tl.trans(right), total, input_precision="ieee" if MODE == "ieee" else "tf32")


@triton.jit
def places_in(n_rows: tl.constexpr, dims: tl.tensor, PLANES: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Those of some rows at `dims`, in the first plane."""
    return tl.arange(0, n_rows)[:, None] * (PLANES * WIDTH) + dims[None, :]


@triton.jit
def add_products(
    total: tl.tensor,
    y: tl.tensor,
    factors: tl.tensor,
    dims: tl.tensor,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    ACROSS: tl.constexpr,
    MODE: tl.constexpr,
) -> tl.tensor:
    """Add the products of descriptors `y`, at `dims`, with the rows that `factors` points to, or holds.

    The descriptors run down `total`, or with `ACROSS` across it.
    """
    places = places_in(total.shape[0 if ACROSS else 1], dims, PLANES, WIDTH)
    leading = factors if len(factors.shape) == 2 else tl.load(factors + places)
    y_leading = rounded(y, MODE).to(leading.dtype)
    if MODE == "tf32x3":
        part = tl.zeros_like(total) if WIDTH > _MOST_DIMS_IN_ONE_SUM else total
        part = _dot(y - y_leading, leading, part, ACROSS, MODE)
        part = _dot(y_leading, tl.load(factors + places + WIDTH), part, ACROSS, MODE)
        part = _dot(y_leading, leading, part, ACROSS, MODE)
        total = total + part if WIDTH > _MOST_DIMS_IN_ONE_SUM else part
    else:
        if PLANES == 2:
            leading += tl.load(factors + places + WIDTH)
        total = _dot(y_leading, leading, total, ACROSS, MODE)
    return total
