"""What the kernels share that project descriptors on their own subspaces.

An item is a pair of a descriptor and one of its K subspaces: pair `i` is of descriptor `i // K`. Pairs are
grouped so that all of a tile meet the same basis. They lie across the tile, as the tensor cores take as few
as 16 that way but no fewer than 64 down, and a sum over them then stays within a warp.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import load_centered
from lasc_torch.backends.triton.chunks import Chunks
from lasc_torch.backends.triton.factors import add_products, as_factors, layout_of, places_in
from lasc_torch.backends.triton.launch import launch_tuned
from lasc_torch.backends.triton.tiles import padded

_STEPS_UNROLLED = tl.constexpr(4)


@triton.jit
def find_basis(
    directions: tl.tensor,
    subspace: tl.tensor,
    is_needed: tl.tensor,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Where a subspace's basis lies or, if one tile holds it, the basis itself, to keep for a chunk."""
    basis = directions + subspace * (TILE_COLUMNS * PLANES * WIDTH)
    if PLANES * WIDTH == TILE_DEPTH:
        held = tl.load(basis + places_in(TILE_COLUMNS, tl.arange(0, WIDTH), PLANES, WIDTH), is_needed)
    else:
        held = basis
    return held


@triton.jit
def coordinates(
    values: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    center: tl.tensor,
    basis: tl.tensor,
    D: tl.constexpr,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`z = U^T (y - mu)` of `values[rows]` in one subspace, with a column for each; and `|y - mu|^2`."""
    z = tl.zeros((TILE_COLUMNS, rows.shape[0]), tl.float32)
    whole = tl.zeros(rows.shape, tl.float32)
    # Unrolled steps overlap their loads, but in other tiles than these they spill.
    unrolled: tl.constexpr = _STEPS_UNROLLED if TILE_COLUMNS == 64 and TILE_DEPTH >= 32 else 1
    for first_dim in tl.range(0, D, TILE_DEPTH, loop_unroll_factor=unrolled):
        dims = first_dim + tl.arange(0, TILE_DEPTH)
        centered = load_centered(values, rows, live, center, dims, D)
        z = add_products(z, centered, basis, dims, PLANES, WIDTH, True, MODE)
        whole += tl.sum(centered * centered, 1)
    return z, whole


def launch_on_pairs(
    kernel: Any,
    chunks: Chunks,
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    precision: str,
    *others: Any,
    **constants: Any,
) -> None:
    """Run a kernel that projects each chunk of pairs. It takes `others` after the chunks' arguments."""
    _, dim, p = bases.shape
    directions = as_factors(bases, padded(p), precision)
    launch_tuned(
        kernel,
        (chunks.n_programs,),
        values.contiguous(),
        centers.contiguous(),
        directions,
        *chunks.arguments,
        *others,
        precision=precision,
        product="pairs",
        D=dim,
        P=p,
        K=chunks.keys.shape[1],
        CHUNK=chunks.length,
        TILE_COLUMNS=padded(p),
        **layout_of(directions),
        **constants,
    )
