"""Coordinates in the chosen subspaces, and their backward pass, over pairs grouped by subspace."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import dot, load_centered, load_rows, store_rows
from lasc_torch.backends.triton.chunks import Chunks, find_chunk, load_items
from lasc_torch.backends.triton.launch import launch_tuned
from lasc_torch.backends.triton.pairs import coordinates, find_basis, launch_on_pairs
from lasc_torch.backends.triton.tiles import padded

_DIMS_AT_ONCE = 64
# Each chunk of the bases' gradient stores a whole basis, so they are long.
_PAIRS_PER_BASIS = 1024


@triton.jit(do_not_specialize=["n_groups"])
def project_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    out: tl.tensor,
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
        store_rows(out, pairs, live, tl.arange(0, TILE_COLUMNS), tl.trans(z), P)
        start += TILE_ROWS


@triton.jit(do_not_specialize=["n_groups", "place"])
def values_grad_kernel(
    grad_z: tl.tensor,
    bases: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    place: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Add `U grad_z` to each descriptor, for its subspace at `place`. A group is `m * K + place`."""
    group, start, stop = find_chunk(tl.program_id(0).to(tl.int64), keys, order, bounds, n_groups, CHUNK)
    stop = tl.where(group % K == place, stop, start)
    basis = bases + group // K * D * P
    dims = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    while start < stop:
        pairs, live = load_items(order, start, stop, TILE_ROWS)
        total = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
        for first_axis in range(0, P, TILE_DEPTH):
            axes = first_axis + tl.arange(0, TILE_DEPTH)
            directions = tl.trans(load_rows(basis, dims, dims < D, axes, P))
            total = dot(load_rows(grad_z, pairs, live, axes, P), directions, total, MODE)
        total += load_rows(out, pairs // K, live, dims, D)
        store_rows(out, pairs // K, live, dims, total, D)
        start += TILE_ROWS


@triton.jit(do_not_specialize=["n_groups"])
def bases_grad_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    grad_z: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    out_grad_bases: tl.tensor,
    out_sums: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    CHUNK: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Sum `(y - mu) grad_z^T`, and `grad_z`. The tile's rows are dimensions, and its depth is pairs."""
    program = tl.program_id(0).to(tl.int64)
    subspace, start, stop = find_chunk(program, keys, order, bounds, n_groups, CHUNK)
    dims = tl.program_id(1) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    axes = tl.arange(0, TILE_COLUMNS)
    total = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    sums = tl.zeros((TILE_COLUMNS,), tl.float32)
    while start < stop:
        pairs, live = load_items(order, start, stop, TILE_DEPTH)
        gradients = load_rows(grad_z, pairs, live, axes, P)
        centered = load_centered(values, pairs // K, live, centers + subspace * D, dims, D)
        total = dot(tl.trans(centered), gradients, total, MODE)
        sums += tl.sum(gradients, 0)
        start += TILE_DEPTH
    store_rows(out_grad_bases + program * D * P, dims, dims < D, axes, total, P)
    if tl.program_id(1) == 0:
        tl.store(out_sums + program * P + axes, sums, axes < P)


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str) -> Tensor:
    n_subspaces, _, p = bases.shape
    z = values.new_empty(*indices.shape, p)
    launch_on_pairs(project_kernel, Chunks(indices, n_subspaces), values, centers, bases, precision, z)
    return z


def project_backward(
    grad: Tensor,
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_z = grad.contiguous()
    grad_values = _values_gradient(grad_z, indices, bases, precision) if to_values else values.new_empty(0)
    if not to_dictionary:
        return grad_values, centers.new_zeros(centers.shape), bases.new_zeros(bases.shape)
    return grad_values, *_dictionary_gradients(grad_z, values, indices, centers, bases, precision)


def _values_gradient(grad_z: Tensor, indices: Tensor, bases: Tensor, precision: str) -> Tensor:
    n_subspaces, dim, p = bases.shape
    n_rows, k = indices.shape
    bases = bases.contiguous()
    chunks = Chunks(indices * k + torch.arange(k, device=indices.device), n_subspaces * k)
    grad_values = grad_z.new_zeros(n_rows, dim)
    # A launch for each of the k places meets a descriptor once, so it adds without atomics.
    for place in range(k):
        launch_tuned(
            values_grad_kernel,
            (chunks.n_programs, triton.cdiv(dim, _DIMS_AT_ONCE)),
            grad_z,
            bases,
            *chunks.arguments,
            place,
            grad_values,
            precision=precision,
            adds_to="out",
            D=dim,
            P=p,
            K=k,
            CHUNK=chunks.length,
            TILE_COLUMNS=_DIMS_AT_ONCE,
        )
    return grad_values


def _dictionary_gradients(
    grad_z: Tensor, values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str
) -> tuple[Tensor, Tensor]:
    n_subspaces, dim, p = bases.shape
    chunks = Chunks(indices, n_subspaces, _PAIRS_PER_BASIS)
    grad_bases = bases.new_empty(chunks.n_programs, dim, p)
    grad_z_sums = bases.new_empty(chunks.n_programs, 1, p)
    launch_tuned(
        bases_grad_kernel,
        lambda tile_rows: (chunks.n_programs, triton.cdiv(dim, tile_rows)),
        values.contiguous(),
        centers.contiguous(),
        grad_z,
        *chunks.arguments,
        grad_bases,
        grad_z_sums,
        precision=precision,
        D=dim,
        P=p,
        K=indices.shape[1],
        CHUNK=chunks.length,
        TILE_COLUMNS=padded(p),
    )
    # As a matrix product this would follow the user's TF32 setting.
    grad_centers = -(bases * chunks.add_tails(grad_z_sums)).sum(2)
    # A view would keep the tails' memory for as long as the parameter keeps its gradient.
    return grad_centers.contiguous(), chunks.add_tails(grad_bases).clone()
