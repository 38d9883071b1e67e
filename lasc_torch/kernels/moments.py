"""Gather, project, square and pool: one program for each segment and subspace."""

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.grouping import group_by
from lasc_torch.kernels.blocks import coordinates
from lasc_torch.kernels.launch import dim_block, dot_mode, launch, padded


@triton.jit(do_not_specialize=["n_segments"])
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
    n_segments: tl.tensor,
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
    m, segment = group % M, group // M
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
    axes, target = tl.arange(0, BLOCK_P), m * n_segments + segment
    tl.store(out_first + target * P + axes, first, axes < P)
    tl.store(out_second + target * P + axes, second, axes < P)
    tl.store(out_mass + target, tl.sum(mass, 0))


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
    (n_subspaces, dim, p), mode = bases.shape, dot_mode(precision, values)
    groups = group_by(segments[:, None] * n_subspaces + indices, n_segments * n_subspaces)
    first, second, mass = (values.new_empty(n_subspaces, n_segments, w) for w in (p, p, 1))
    launch(
        moments_kernel, (n_segments * n_subspaces,),
        values.contiguous(), centers.contiguous(), bases.mT.contiguous(), weights.contiguous(),
        *groups, first, second, mass, n_segments,
        D=dim, M=n_subspaces, P=p, K=indices.shape[1], MODE=mode,
        BLOCK_N=64, BLOCK_D=dim_block(dim, mode, padded(p)), BLOCK_P=padded(p),
    )  # fmt: skip
    return first, second, mass
