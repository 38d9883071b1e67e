"""LASC's pooling and its backward pass: gather, project, square and sum, without storing a coordinate.

A group of pairs is a segment and a subspace. Neighbouring programs share a segment, whose rows then stay
in the L2 cache for their K visits.
"""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import load_row, store_rows
from lasc_torch.backends.triton.chunks import Chunks, find_chunk, load_items
from lasc_torch.backends.triton.pairs import coordinates, find_basis, launch_on_pairs
from lasc_torch.backends.triton.project import project_backward


@triton.jit(do_not_specialize=["n_groups", "n_subspaces"])
def moments_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    n_subspaces: tl.tensor,
    weights: tl.tensor,
    out_first: tl.tensor,
    out_second: tl.tensor,
    out_mass: tl.tensor,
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
    program = tl.program_id(0).to(tl.int64)
    group, start, stop = find_chunk(program, keys, order, bounds, n_groups, CHUNK)
    subspace = (group.to(tl.int32) % n_subspaces).to(tl.int64)
    first = tl.zeros((TILE_COLUMNS,), tl.float32)
    second = tl.zeros((TILE_COLUMNS,), tl.float32)
    mass = tl.zeros((TILE_ROWS,), tl.float32)
    basis = find_basis(directions, subspace, start < stop, PLANES, WIDTH, TILE_DEPTH, TILE_COLUMNS)
    while start < stop:
        pairs, live = load_items(order, start, stop, TILE_ROWS)
        w = tl.load(weights + pairs, live, 0.0)
        z, _ = coordinates(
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
        first += tl.sum(w[None, :] * z, 1)
        second += tl.sum(w[None, :] * z * z, 1)
        mass += w
        start += TILE_ROWS
    axes = tl.arange(0, TILE_COLUMNS)
    tl.store(out_first + program * P + axes, first, axes < P)
    tl.store(out_second + program * P + axes, second, axes < P)
    tl.store(out_mass + program, tl.sum(mass, 0))


@triton.jit(do_not_specialize=["n_groups", "n_subspaces"])
def moments_grad_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    n_subspaces: tl.tensor,
    weights: tl.tensor,
    grad_first: tl.tensor,
    grad_second: tl.tensor,
    grad_mass: tl.tensor,
    out_grad_z: tl.tensor,
    out_grad_weights: tl.tensor,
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
    """A pair adds `w (a z + b z^2 + c)` to the loss, where a, b and c are the gradients of its three sums."""
    group, start, stop = find_chunk(tl.program_id(0).to(tl.int64), keys, order, bounds, n_groups, CHUNK)
    subspace = (group.to(tl.int32) % n_subspaces).to(tl.int64)
    axes = tl.arange(0, TILE_COLUMNS)
    basis = find_basis(directions, subspace, start < stop, PLANES, WIDTH, TILE_DEPTH, TILE_COLUMNS)
    while start < stop:
        pairs, live = load_items(order, start, stop, TILE_ROWS)
        z, _ = coordinates(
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
        z = tl.trans(z)
        w = tl.load(weights + pairs, live, 0.0)[:, None]
        a = load_row(grad_first, group, axes, P)
        b = load_row(grad_second, group, axes, P)
        c = tl.load(grad_mass + group)
        tl.store(out_grad_weights + pairs, tl.sum(z * (a + b * z), 1) + c, live)
        store_rows(out_grad_z, pairs, live, axes, w * (a + 2 * b * z), P)
        start += TILE_ROWS


def pool_moments(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> tuple[Tensor, ...]:
    n_subspaces, _, p = bases.shape
    chunks = Chunks.by_segment(segments, n_segments, indices, n_subspaces)
    tables = [values.new_empty(chunks.n_programs, width) for width in (p, p, 1)]
    launch_on_pairs(
        moments_kernel, chunks, values, centers, bases, precision, n_subspaces, weights.contiguous(), *tables
    )
    return tuple(chunks.add_tails(table).unflatten(0, (n_segments, n_subspaces)) for table in tables)


def pool_moments_backward(
    grads: list[Tensor],
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    n_segments, n_subspaces, p = grads[0].shape
    chunks = Chunks.by_segment(segments, n_segments, indices, n_subspaces)
    grad_z = values.new_empty(*indices.shape, p)
    grad_weights = weights.new_empty(weights.shape)
    inputs = [tensor.contiguous() for tensor in (weights, *grads)]
    launch_on_pairs(
        moments_grad_kernel,
        chunks,
        values,
        centers,
        bases,
        precision,
        n_subspaces,
        *inputs,
        grad_z,
        grad_weights,
    )
    gradients = project_backward(grad_z, values, indices, centers, bases, to_values, to_dictionary, precision)
    return *gradients, grad_weights
