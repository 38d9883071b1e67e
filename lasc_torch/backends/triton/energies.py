"""Squared lengths in the chosen subspaces, or outside them, over pairs grouped by subspace."""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.chunks import Chunks, find_chunk, load_items
from lasc_torch.backends.triton.pairs import coordinates, find_basis, launch_on_pairs


@triton.jit(do_not_specialize=["n_groups"])
def energies_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    out: tl.tensor,
    RESIDUAL: tl.constexpr,
    D: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    subspace, start, stop = find_chunk(tl.program_id(0).to(tl.int64), keys, order, bounds, n_groups, CHUNK)
    basis = find_basis(directions, subspace, start < stop, PLANES, WIDTH, TILE_DEPTH, TILE_COLUMNS)
    while start < stop:
        pairs, live = load_items(order, start, stop, TILE_ROWS)
        z, whole = coordinates(
            values,
            pairs // K,
            live,
            centers + subspace * D,
            basis,
            D,
            PLANES,
            WIDTH,
            TILE_DEPTH,
            TILE_COLUMNS,
            MODE,
        )
        energy = tl.sum(z * z, 0)
        if RESIDUAL:
            # `tl.maximum` would turn a NaN into zero.
            energy = tl.where(whole < energy, 0.0, whole - energy)
        tl.store(out + pairs, energy, live)
        start += TILE_ROWS


def energies(
    values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, residual: bool, precision: str
) -> Tensor:
    out = values.new_empty(indices.shape)
    chunks = Chunks(indices, len(centers))
    launch_on_pairs(energies_kernel, chunks, values, centers, bases, precision, out, RESIDUAL=residual)
    return out
