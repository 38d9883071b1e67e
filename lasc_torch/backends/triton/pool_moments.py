"""Gather, project, square and pool, and the way back: one program for each segment and subspace."""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.grouping import group_by
from lasc_torch.backends.triton.blocks import coordinates, store_rows
from lasc_torch.backends.triton.launch import dim_block, dot_mode, launch, padded
from lasc_torch.backends.triton.project import project_backward


@triton.jit
def moments_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    weights: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    out_first: tl.tensor,
    out_second: tl.tensor,
    out_mass: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    # Neighbouring programs share a segment, whose rows then stay in L2 for their k visits.
    group = tl.program_id(0).to(tl.int64)
    m = group % M
    start, stop = tl.load(bounds + group), tl.load(bounds + group + 1)
    first, second = tl.zeros((BLOCK_P,), tl.float32), tl.zeros((BLOCK_P,), tl.float32)
    mass = tl.zeros((BLOCK_N,), tl.float32)
    while start < stop:
        places = start + tl.arange(0, BLOCK_N)
        live = places < stop
        pairs = tl.load(order + places, live, 0)
        w = tl.load(weights + pairs, live, 0.0)
        center, basis = centers + m * D, directions + m * P * D
        z = coordinates(values, pairs // K, live, center, basis, D, P, BLOCK_D, BLOCK_P, MODE)
        first += tl.sum(w[:, None] * z, 0)
        second += tl.sum(w[:, None] * z * z, 0)
        mass += w
        start += BLOCK_N
    axes, target = tl.arange(0, BLOCK_P), group
    tl.store(out_first + target * P + axes, first, axes < P)
    tl.store(out_second + target * P + axes, second, axes < P)
    tl.store(out_mass + target, tl.sum(mass, 0))


@triton.jit
def moments_grad_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    weights: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    grad_first: tl.tensor,
    grad_second: tl.tensor,
    grad_mass: tl.tensor,
    out_coordinates: tl.tensor,
    out_weights: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    group, axes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_P)
    m, source = group % M, group
    first = tl.load(grad_first + source * P + axes, axes < P, 0.0)[None, :]
    second = tl.load(grad_second + source * P + axes, axes < P, 0.0)[None, :]
    start, stop = tl.load(bounds + group), tl.load(bounds + group + 1)
    while start < stop:
        places = start + tl.arange(0, BLOCK_N)
        live = places < stop
        pairs = tl.load(order + places, live, 0)
        center, basis = centers + m * D, directions + m * P * D
        z = coordinates(values, pairs // K, live, center, basis, D, P, BLOCK_D, BLOCK_P, MODE)
        pull = tl.load(weights + pairs, live, 0.0)[:, None] * (first + 2 * second * z)
        store_rows(out_coordinates, pairs, live, axes, pull, P)
        tl.store(out_weights + pairs, tl.sum(z * (first + second * z), 1) + tl.load(grad_mass + source), live)
        start += BLOCK_N


def _launch_by_group(kernel: Any, inputs: Sequence[Tensor], others: Sequence[Tensor], precision: str) -> None:
    """`others` are the kernel's tensors after `bounds`; the first is `(segments, M, p)`."""
    values, indices, centers, bases, weights, segments = inputs
    (n_subspaces, dim, p), n_segments, mode = bases.shape, len(others[0]), dot_mode(precision, values)
    groups = group_by(segments[:, None] * n_subspaces + indices, n_segments * n_subspaces)
    launch(
        kernel, (n_segments * n_subspaces,),
        values.contiguous(), centers.contiguous(), bases.mT.contiguous(), weights.contiguous(),
        *groups, *others,
        D=dim, M=n_subspaces, P=p, K=indices.shape[1], MODE=mode,
        BLOCK_N=64, BLOCK_D=dim_block(dim, mode, padded(p)), BLOCK_P=padded(p),
    )  # fmt: skip


def pool_moments(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs, p = (values, indices, centers, bases, weights, segments), bases.shape[2]
    first, second, mass = (values.new_empty(n_segments, len(bases), width) for width in (p, p, 1))
    _launch_by_group(moments_kernel, inputs, (first, second, mass), precision)
    return first, second, mass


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
    inputs = values, indices, centers, bases, weights, segments
    pull, grad_weights = values.new_empty(*indices.shape, bases.shape[2]), weights.new_empty(weights.shape)
    others = *(grad.contiguous() for grad in grads), pull, grad_weights
    _launch_by_group(moments_grad_kernel, inputs, others, precision)
    return *project_backward(pull, *inputs[:4], to_values, to_dictionary, precision), grad_weights
