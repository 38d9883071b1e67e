"""Stream every basis past a tile of descriptors, and keep the best K in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.triton.blocks import load_centered, load_row
from lasc_torch.backends.triton.factors import add_products, as_factors, layout_of
from lasc_torch.backends.triton.launch import launch_tuned
from lasc_torch.backends.triton.tiles import padded
from lasc_torch.backends.triton.winners import add_exponentials, no_winners, offer


@triton.jit(do_not_specialize=["n_rows"])
def subspace_search_kernel(
    values: tl.tensor,
    origin: tl.tensor,
    centers: tl.tensor,
    directions: tl.tensor,
    shifts: tl.tensor,
    intercepts: tl.tensor,
    out_indices: tl.tensor,
    out_log_totals: tl.tensor,
    n_rows: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    P: tl.constexpr,
    K: tl.constexpr,
    RESIDUAL: tl.constexpr,
    WITH_LOG_TOTAL: tl.constexpr,
    PLANES: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Rank by `intercept - |z|^2` or, for the residual, by `intercept + 2 y.mu + |z|^2`."""
    rows = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    live = rows < n_rows
    axes = tl.arange(0, TILE_COLUMNS)
    best, winners = no_winners(TILE_ROWS, K)
    peak = tl.full((TILE_ROWS,), float("-inf"), tl.float32)
    mass = tl.zeros((TILE_ROWS,), tl.float32)
    for subspace in range(M):
        z = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
        score = tl.zeros((TILE_ROWS,), tl.float32) + tl.load(intercepts + subspace)
        for first_dim in range(0, D, TILE_DEPTH):
            dims = first_dim + tl.arange(0, TILE_DEPTH)
            y = load_centered(values, rows, live, origin, dims, D)
            z = add_products(z, y, directions, dims, PLANES, WIDTH, False, MODE)
            if RESIDUAL:
                score += 2 * tl.sum(y * load_row(centers, subspace, dims, D), 1)
        directions += TILE_COLUMNS * PLANES * WIDTH
        z -= load_row(shifts, subspace, axes, P)
        energy = tl.sum(z * z, 1)
        score += energy if RESIDUAL else -energy
        best, winners = offer(best, winners, score, tl.zeros((TILE_ROWS,), tl.int32) + subspace, K)
        if WITH_LOG_TOTAL:
            peak, mass = add_exponentials(peak, mass, score[:, None])

    for place in tl.static_range(K):
        tl.store(out_indices + rows * K + place, winners[place], live)
    log_total = peak + tl.log(mass) if WITH_LOG_TOTAL else mass
    tl.store(out_log_totals + rows, log_total, live)


def search_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_log_total: bool,
    precision: str,
) -> tuple[Tensor, Tensor]:
    n_subspaces, dim, p = bases.shape
    n_rows = len(values)
    origin = centers.mean(0)
    centers = (centers - origin).contiguous()
    # This is U^T mu. As a matrix product it would follow the user's TF32 setting.
    shifts = (centers[:, :, None] * bases).sum(1).contiguous()
    intercepts = -centers.square().sum(1) if bias is None else bias.contiguous()
    directions = as_factors(bases, padded(p), precision)
    indices = values.new_empty(n_rows, k, dtype=torch.int64)
    log_totals = values.new_empty(n_rows)
    launch_tuned(
        subspace_search_kernel,
        lambda tile_rows: (triton.cdiv(n_rows, tile_rows),),
        values.contiguous(),
        origin,
        centers,
        directions,
        shifts,
        intercepts,
        indices,
        log_totals,
        n_rows,
        precision=precision,
        product="search",
        D=dim,
        M=n_subspaces,
        P=p,
        K=k,
        RESIDUAL=bias is None,
        WITH_LOG_TOTAL=with_log_total,
        TILE_COLUMNS=padded(p),
        **layout_of(directions),
    )
    return indices, log_totals
