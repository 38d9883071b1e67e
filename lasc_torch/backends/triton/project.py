"""Coordinates in the chosen subspaces, and their backward pass, over pairs grouped by subspace."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.grouping import group_by
from lasc_torch.backends.triton.blocks import coordinates, dot, load_centered, load_rows, store_rows
from lasc_torch.backends.triton.launch import dim_block, dot_mode, launch, padded

_ROWS = 64


@triton.jit
def project_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    m = tl.program_id(0).to(tl.int64)
    start, stop = tl.load(bounds + m) + tl.program_id(1) * BLOCK_N, tl.load(bounds + m + 1)
    while start < stop:
        places = start + tl.arange(0, BLOCK_N)
        live = places < stop
        pairs = tl.load(order + places, live, 0)
        center, basis = centers + m * D, directions + m * P * D
        z = coordinates(values, pairs // K, live, center, basis, D, P, BLOCK_D, BLOCK_P, MODE)
        store_rows(out, pairs, live, tl.arange(0, BLOCK_P), z, P)
        start += tl.num_programs(1) * BLOCK_N


@triton.jit(do_not_specialize=["first_group"])
def values_grad_kernel(
    grad: tl.tensor,
    bases: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    out: tl.tensor,
    first_group: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    m, axes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_P)
    dims = tl.program_id(2) * BLOCK_D + tl.arange(0, BLOCK_D)
    basis = load_rows(bases + m * D * P, dims, dims < D, axes, P)
    start = tl.load(bounds + first_group + m) + tl.program_id(1) * BLOCK_N
    stop = tl.load(bounds + first_group + m + 1)
    while start < stop:
        places = start + tl.arange(0, BLOCK_N)
        live = places < stop
        pairs = tl.load(order + places, live, 0)
        so_far = load_rows(out, pairs // K, live, dims, D)
        pulled = dot(load_rows(grad, pairs, live, axes, P), tl.trans(basis), so_far, MODE)
        store_rows(out, pairs // K, live, dims, pulled, D)
        start += tl.num_programs(1) * BLOCK_N


@triton.jit
def bases_grad_kernel(
    grad: tl.tensor,
    values: tl.tensor,
    centers: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    out_bases: tl.tensor,
    out_sums: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    m, axes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_P)
    dims = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)
    total, sums = tl.zeros((BLOCK_D, BLOCK_P), tl.float32), tl.zeros((BLOCK_P,), tl.float32)
    start, stop = tl.load(bounds + m), tl.load(bounds + m + 1)
    while start < stop:
        places = start + tl.arange(0, BLOCK_N)
        live = places < stop
        pairs = tl.load(order + places, live, 0)
        pull = load_rows(grad, pairs, live, axes, P)
        centered = load_centered(values, pairs // K, live, centers + m * D, dims, D)
        total = dot(tl.trans(centered), pull, total, MODE)
        sums += tl.sum(pull, 0)
        start += BLOCK_N
    store_rows(out_bases + m * D * P, dims, dims < D, axes, total, P)
    if tl.program_id(1) == 0:
        tl.store(out_sums + m * P + axes, sums, axes < P)


def _programs_per_subspace(n_pairs: int, n_subspaces: int) -> int:
    return min(64, triton.cdiv(n_pairs, n_subspaces * _ROWS))


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str) -> Tensor:
    (n_subspaces, dim, p), (n, k), mode = bases.shape, indices.shape, dot_mode(precision, values)
    out = values.new_empty(n, k, p)
    launch(
        project_kernel, (n_subspaces, _programs_per_subspace(n * k, n_subspaces)),
        values.contiguous(), centers.contiguous(), bases.mT.contiguous(),
        *group_by(indices, n_subspaces), out,
        D=dim, P=p, K=k, MODE=mode,
        BLOCK_N=_ROWS, BLOCK_D=dim_block(dim, mode, padded(p)), BLOCK_P=padded(p),
    )  # fmt: skip
    return out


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
    (n_subspaces, dim, p), (n, k), mode = bases.shape, indices.shape, dot_mode(precision, values)
    grad, block_d = grad.contiguous(), 32 if mode == "ieee" or p > 64 else 64
    shape = {"D": dim, "P": p, "K": k, "MODE": mode, "BLOCK_D": block_d, "BLOCK_P": padded(p)}
    grad_values = values.new_zeros(values.shape if to_values else (0,))
    grad_bases, sums = bases.new_zeros(bases.shape), bases.new_zeros(n_subspaces, p)
    if to_values:
        # A launch for each of the k places meets a row once, so it adds without atomics.
        first_groups = torch.arange(k, device=values.device) * n_subspaces
        groups = group_by(indices + first_groups, k * n_subspaces)
        grid = n_subspaces, _programs_per_subspace(n, n_subspaces), triton.cdiv(dim, block_d)
        for place in range(k):
            launch(
                values_grad_kernel, grid, grad, bases.contiguous(), *groups, grad_values,
                place * n_subspaces, BLOCK_N=16 if mode == "ieee" else _ROWS, **shape,
            )  # fmt: skip
    if to_dictionary:
        launch(
            bases_grad_kernel, (n_subspaces, triton.cdiv(dim, block_d)),
            grad, values.contiguous(), centers.contiguous(), *group_by(indices, n_subspaces),
            grad_bases, sums, BLOCK_N=32, **shape,
        )  # fmt: skip
    return grad_values, -(bases @ sums[:, :, None]).squeeze(2), grad_bases
