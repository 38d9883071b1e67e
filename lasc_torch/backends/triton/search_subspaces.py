"""Stream every basis past a tile of descriptors, with a running top k and log-sum-exp."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import dot, load_centered, load_rows, no_winners, offer, ranks
from lasc_torch.backends.triton.launch import dim_block, dot_mode, launch, padded

_ROWS = 64


@triton.jit(do_not_specialize=["n"])
def subspace_search_kernel(
    values: tl.tensor,
    origin: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    shifts: tl.tensor,
    bias: tl.tensor,
    out_indices: tl.tensor,
    out_totals: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    RESIDUAL: tl.constexpr,
    WITH_TOTAL: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_K: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    live, axes = rows < n, tl.arange(0, BLOCK_P)
    best, winners = no_winners(BLOCK_N, K, BLOCK_K)
    peak, mass = tl.full((BLOCK_N,), float("-inf"), tl.float32), tl.zeros((BLOCK_N,), tl.float32)
    # If one block spans D, the descriptors are loaded once and stay on the chip.
    resident = load_centered(values, rows, live, origin, tl.arange(0, BLOCK_D), D)
    for m in range(M):
        z = tl.zeros((BLOCK_N, BLOCK_P), tl.float32) - tl.load(shifts + m * P + axes, axes < P, 0.0)[None, :]
        score = tl.zeros((BLOCK_N,), tl.float32) + tl.load(bias + m)
        for start in range(0, D, BLOCK_D):
            dims = start + tl.arange(0, BLOCK_D)
            y = resident if D <= BLOCK_D else load_centered(values, rows, live, origin, dims, D)
            z = dot(y, tl.trans(load_rows(directions, m * P + axes, axes < P, dims, D)), z, MODE)
            if RESIDUAL:
                score += 2 * tl.sum(y * tl.load(centers + m * D + dims, dims < D, 0.0)[None, :], 1)
        score += tl.sum(z * z, 1) * (1 if RESIDUAL else -1)
        best, winners = offer(best, winners, score, tl.zeros((BLOCK_N,), tl.int32) + m)
        if WITH_TOTAL:
            higher = tl.maximum(peak, score)
            mass = mass * tl.exp(peak - higher) + tl.exp(score - higher)
            peak = higher
    places = ranks(best, K)
    tl.store(out_indices + rows[:, None] * K + places, winners, live[:, None] & (places < K))
    if WITH_TOTAL:
        mass = peak + tl.log(mass)
    tl.store(out_totals + rows, mass, live)


def search_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_log_total: bool,
    precision: str,
) -> tuple[Tensor, Tensor]:
    (n_subspaces, dim, p), n, mode = bases.shape, len(values), dot_mode(precision, values)
    origin = centers.mean(0)
    centers = (centers - origin).contiguous()
    shifts = (centers[:, None] @ bases).contiguous()
    constant = -centers.square().sum(1) if bias is None else bias.contiguous()
    found = values.new_empty(n, k, dtype=torch.int64), values.new_empty(n)
    launch(
        subspace_search_kernel, (triton.cdiv(n, _ROWS),),
        values.contiguous(), origin, centers, bases.mT.contiguous(), shifts, constant, *found, n,
        D=dim, M=n_subspaces, P=p, K=k, RESIDUAL=bias is None, WITH_TOTAL=with_log_total, MODE=mode,
        BLOCK_N=_ROWS, BLOCK_D=dim_block(dim, mode, padded(p)), BLOCK_P=padded(p), BLOCK_K=padded(k, 2),
    )  # fmt: skip
    return found
