"""From pooled sums to a code in two launches: each cell's norm, and then the code."""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.torch.normalize import SMALLEST_NORM
from lasc_torch.backends.triton.blocks import load_rows, store_rows
from lasc_torch.backends.triton.launch import launch
from lasc_torch.backends.triton.tiles import padded

_SMALLEST_NORM = tl.constexpr(SMALLEST_NORM)
_FLOATS_AT_ONCE = 4096


@triton.jit
def _divisor(squares: tl.tensor) -> tl.tensor:
    """The norm, but no less than the smallest. A NaN stays."""
    norm = tl.sqrt_rn(squares)
    return tl.where(norm < _SMALLEST_NORM, _SMALLEST_NORM, norm)


@triton.jit(do_not_specialize=["n_blocks", "n_cells"])
def normalize_kernel(
    pooled: tl.tensor,
    cell_squares: tl.tensor,
    out: tl.tensor,
    n_blocks: tl.tensor,
    n_cells: tl.tensor,
    power: tl.tensor,
    block_norm: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCKS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program takes one cell. With no `out` it sums the squares of its normalised blocks."""
    cell = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, COLUMNS)
    if out is not None:
        of_the_bag = 0.0
        other = cell - cell % n_cells
        while other < cell - cell % n_cells + n_cells:
            its_squares = tl.load(cell_squares + other)
            of_the_bag += its_squares / _divisor(its_squares) / _divisor(its_squares)
            other += 1
        factor = 1 / (_divisor(tl.load(cell_squares + cell)) * _divisor(of_the_bag))
    squares = tl.zeros((BLOCKS,), tl.float32)
    first = 0
    while first < n_blocks:
        blocks = first + tl.arange(0, BLOCKS)
        live = blocks < n_blocks
        sums = load_rows(pooled, cell * n_blocks + blocks, live, columns, WIDTH)
        if power != 1:
            powers = tl.exp2(power * tl.log2(tl.abs(sums)))
            sums = tl.where(sums < 0, -powers, powers)
        sums *= tl.exp2(-block_norm * tl.log2(_divisor(tl.sum(sums * sums, 1))))[:, None]
        if out is not None:
            store_rows(out, cell * n_blocks + blocks, live, columns, factor * sums, WIDTH)
        else:
            squares += tl.sum(sums * sums, 1)
        first += BLOCKS
    if out is None:
        tl.store(cell_squares + cell, tl.sum(squares, 0))


def normalize(pooled: Tensor, power: float, block_norm: float) -> Tensor:
    n_bags, n_cells, n_entries, n_orders, width = pooled.shape
    pooled = pooled.contiguous()
    cell_squares = pooled.new_empty(n_bags, n_cells)
    codes = pooled.new_empty(n_bags, pooled.shape[1:].numel())
    columns = padded(width, least=1)
    for out in (None, codes):
        launch(
            normalize_kernel,
            (n_bags * n_cells,),
            pooled,
            cell_squares,
            out,
            n_entries * n_orders,
            n_cells,
            float(power),
            float(block_norm),
            WIDTH=width,
            BLOCKS=max(1, _FLOATS_AT_ONCE // max(4, columns)),
            COLUMNS=columns,
            num_warps=8,
        )
    return codes
