"""Score a tile of descriptors against all centres and keep the best K in registers; and the backward pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import load_centered, load_rows, store_rows
from lasc_torch.backends.triton.factors import add_products, as_factors, layout_of
from lasc_torch.backends.triton.launch import chip_of, launch, launch_tuned
from lasc_torch.backends.triton.pool_residuals import pool_residuals
from lasc_torch.backends.triton.tiles import most_centers, padded
from lasc_torch.backends.triton.winners import add_exponentials, no_winners, offer

_MOST_UNROLLED = tl.constexpr(4)
_GRADIENT_ROWS = 16
_GRADIENT_DIMS = 128


@triton.jit(do_not_specialize=["n_rows"])
def center_search_kernel(
    values: tl.tensor,
    origin: tl.tensor,
    centers: tl.tensor,
    center_energies: tl.tensor,
    scale: tl.tensor,
    out_scores: tl.tensor,
    out_indices: tl.tensor,
    out_log_totals: tl.tensor,
    n_rows: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    K: tl.constexpr,
    WITH_LOG_TOTAL: tl.constexpr,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Rank by `2 y.mu - |mu|^2`. The rest of the score, `-|y|^2`, is the same for all centres."""
    rows = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    live = rows < n_rows
    columns = tl.arange(0, TILE_COLUMNS)
    factor = tl.load(scale)
    best, winners = no_winners(TILE_ROWS, K)
    peak = tl.full((TILE_ROWS,), float("-inf"), tl.float32)
    mass = tl.zeros((TILE_ROWS,), tl.float32)
    own_term = tl.zeros((TILE_ROWS,), tl.float32)
    for first_center in range(0, M, TILE_COLUMNS):
        products = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
        own_term = tl.zeros((TILE_ROWS,), tl.float32)
        for first_dim in range(0, D, TILE_DEPTH):
            dims = first_dim + tl.arange(0, TILE_DEPTH)
            y = load_centered(values, rows, live, origin, dims, D)
            own_term += tl.sum(y * y, 1)
            products = add_products(
                products, y, centers + first_center * (PLANES * WIDTH), dims, PLANES, WIDTH, False, MODE
            )
        choices = first_center + columns
        scores = 2 * products - tl.load(center_energies + choices, choices < M, float("inf"))[None, :]
        if WITH_LOG_TOTAL:
            peak, mass = add_exponentials(peak, mass, factor * scores)
        for _ in tl.range(K, loop_unroll_factor=K if K <= _MOST_UNROLLED else 1):
            top = tl.max(scores, 1)
            column = tl.min(tl.where(scores == top[:, None], columns[None, :], TILE_COLUMNS), 1)
            best, winners = offer(best, winners, top, first_center + column, K)
            scores = tl.where(columns[None, :] == column[:, None], float("-inf"), scores)

    for place in tl.static_range(K):
        tl.store(out_scores + rows * K + place, factor * (best[place] - own_term), live)
        tl.store(out_indices + rows * K + place, winners[place], live)
    log_total = peak + tl.log(mass) - factor * own_term if WITH_LOG_TOTAL else mass
    tl.store(out_log_totals + rows, log_total, live)


@triton.jit(do_not_specialize=["n_rows"])
def distances_grad_kernel(
    values: tl.tensor,
    centers: tl.tensor,
    indices: tl.tensor,
    amounts: tl.tensor,
    out: tl.tensor,
    n_rows: tl.tensor,
    D: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    """Sum `amount (y - mu)` over each descriptor's K centres."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = rows < n_rows
    dims = tl.program_id(1) * DIMS + tl.arange(0, DIMS)
    y = load_rows(values, rows, live, dims, D)
    total = tl.zeros((ROWS, DIMS), tl.float32)
    for place in range(K):
        winners = tl.load(indices + rows * K + place, live, 0)
        amount = tl.load(amounts + rows * K + place, live, 0.0)
        total += amount[:, None] * (y - load_rows(centers, winners, live, dims, D))
    store_rows(out, rows, live, dims, total, D)


def search_centers(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_log_total: bool, precision: str
) -> tuple[Tensor, Tensor, Tensor]:
    n_rows, dim = values.shape
    # Expanding |y - mu|^2 cancels badly far from the origin, so move the origin into the data.
    origin = centers.mean(0)
    centers = centers - origin
    columns = min(padded(len(centers)), most_centers(chip_of(values.device), precision))
    factors = as_factors(centers, triton.cdiv(len(centers), columns) * columns, precision)
    scores = values.new_empty(n_rows, k)
    indices = values.new_empty(n_rows, k, dtype=torch.int64)
    log_totals = values.new_empty(n_rows)
    launch_tuned(
        center_search_kernel,
        lambda tile_rows: (triton.cdiv(n_rows, tile_rows),),
        values.contiguous(),
        origin,
        factors,
        centers.square().sum(1),
        scale,
        scores,
        indices,
        log_totals,
        n_rows,
        precision=precision,
        product="search",
        D=dim,
        M=len(centers),
        K=k,
        WITH_LOG_TOTAL=with_log_total,
        TILE_COLUMNS=columns,
        **layout_of(factors),
    )
    return scores, indices, log_totals


def search_centers_backward(
    grad_distances: Tensor, values: Tensor, indices: Tensor, centers: Tensor
) -> tuple[Tensor, Tensor]:
    n_rows, dim = values.shape
    values = values.contiguous()
    amounts = (2 * grad_distances).contiguous()
    grad_values = values.new_empty(n_rows, dim)
    launch(
        distances_grad_kernel,
        (triton.cdiv(n_rows, _GRADIENT_ROWS), triton.cdiv(dim, _GRADIENT_DIMS)),
        values,
        centers.contiguous(),
        indices.contiguous(),
        amounts,
        grad_values,
        n_rows,
        D=dim,
        K=indices.shape[1],
        ROWS=_GRADIENT_ROWS,
        DIMS=_GRADIENT_DIMS,
    )
    one_segment = indices.new_zeros(n_rows)
    residuals, _ = pool_residuals(values, indices, centers, amounts, one_segment, 1)
    return grad_values, -residuals[0]
