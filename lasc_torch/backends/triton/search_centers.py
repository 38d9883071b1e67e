"""Score a tile of descriptors against all centres, and keep the top k in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import dot, load_centered, load_rows, no_winners, offer, ranks
from lasc_torch.backends.triton.launch import dim_block, dot_mode, launch, padded

_ROWS = 64


@triton.jit(do_not_specialize=["n"])
def center_search_kernel(
    values: tl.tensor,
    origin: tl.tensor,
    centers: tl.tensor,
    lengths: tl.tensor,
    scale: tl.tensor,
    out_scores: tl.tensor,
    out_indices: tl.tensor,
    out_totals: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    K: tl.constexpr,
    WITH_TOTAL: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    live, factor, columns = rows < n, tl.load(scale), tl.arange(0, BLOCK_M)
    best, winners = no_winners(BLOCK_N, K, BLOCK_K)
    peak, mass = tl.full((BLOCK_N,), float("-inf"), tl.float32), tl.zeros((BLOCK_N,), tl.float32)
    norms = tl.zeros((BLOCK_N,), tl.float32)
    for first in range(0, M, BLOCK_M):
        choices = first + columns
        products = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
        for start in range(0, D, BLOCK_D):
            dims = start + tl.arange(0, BLOCK_D)
            y = load_centered(values, rows, live, origin, dims, D)
            products = dot(y, tl.trans(load_rows(centers, choices, choices < M, dims, D)), products, MODE)
            if first == 0:
                norms += tl.sum(y * y, 1)
        scores = (2 * products - tl.load(lengths + choices, choices < M, float("inf"))[None, :]) * factor
        if WITH_TOTAL:
            higher = tl.maximum(peak, tl.max(scores, 1))
            mass = mass * tl.exp(peak - higher) + tl.sum(tl.exp(scores - higher[:, None]), 1)
            peak = higher
        # A NaN would leave the arg-max undefined.
        scores = tl.where(scores == scores, scores, float("-inf"))
        for _ in range(K):
            top, column = tl.max(scores, 1, return_indices=True)
            best, winners = offer(best, winners, top, first + column)
            scores = tl.where(columns[None, :] == column[:, None], float("-inf"), scores)
    norms *= factor
    places = ranks(best, K)
    offsets, wanted = rows[:, None] * K + places, live[:, None] & (places < K)
    tl.store(out_scores + offsets, best - norms[:, None], wanted)
    tl.store(out_indices + offsets, winners, wanted)
    if WITH_TOTAL:
        mass = peak + tl.log(mass) - norms
    tl.store(out_totals + rows, mass, live)


def search_centers(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_log_total: bool, precision: str
) -> tuple[Tensor, Tensor, Tensor]:
    (n, dim), mode = values.shape, dot_mode(precision, values)
    origin = centers.mean(0)
    centers = (centers - origin).contiguous()
    found = values.new_empty(n, k), values.new_empty(n, k, dtype=torch.int64), values.new_empty(n)
    block_m = min(padded(len(centers)), 64)
    launch(
        center_search_kernel, (triton.cdiv(n, _ROWS),),
        values.contiguous(), origin, centers, centers.square().sum(1), scale, *found, n,
        D=dim, M=len(centers), K=k, WITH_TOTAL=with_log_total, MODE=mode,
        BLOCK_N=_ROWS, BLOCK_D=dim_block(dim, mode, block_m), BLOCK_M=block_m, BLOCK_K=padded(k, 2),
    )  # fmt: skip
    return found
