"""Greedy k-means++ in one launch. One program holds every point's distance from the centres so far."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.torch import spread_centers as in_torch
from lasc_torch.backends.triton.launch import launch
from lasc_torch.backends.triton.tiles import padded

# More would not fit in the registers, and the products of all pairs would fill the memory.
_MOST_POINTS = 2**13


@triton.jit(do_not_specialize=["n_points", "n_centers", "n_candidates"])
def spread_kernel(
    products: tl.tensor,
    draws: tl.tensor,
    out: tl.tensor,
    n_points: tl.tensor,
    n_centers: tl.tensor,
    n_candidates: tl.tensor,
    POINTS: tl.constexpr,
) -> None:
    points = tl.arange(0, POINTS)
    live = points < n_points
    energies = tl.load(products + points * (n_points + 1), live, 0.0)
    distances = tl.where(live, float("inf"), 0.0)
    odds = live.to(tl.float32)
    center = 0
    while center < n_centers:
        cumulative_odds = tl.cumsum(odds.to(tl.float64), 0)
        all_odds = tl.max(cumulative_odds, 0)
        least = float("inf")
        best = 0
        place = 0
        while place < n_candidates:
            bar = tl.load(draws + center * n_candidates + place) * all_odds
            candidate = tl.minimum(tl.sum((cumulative_odds < bar).to(tl.int32), 0), n_points - 1)
            row = products + candidate * n_points
            to_candidate = tl.load(row + candidate) + energies - 2 * tl.load(row + points, live, 0.0)
            with_candidate = tl.minimum(tl.maximum(to_candidate, 0.0), distances)
            total = tl.sum(with_candidate, 0)
            if (total < least) | (place == 0):
                least, best, odds = total, candidate, with_candidate
            place += 1
        tl.store(out + center, best)
        distances = odds
        center += 1


def spread_centers(points: Tensor, draws: Tensor) -> Tensor:
    if len(points) > _MOST_POINTS:
        return in_torch.spread_centers(points, draws)
    chosen = points.new_empty(len(draws), dtype=torch.int64)
    with torch.autocast("cuda", enabled=False):
        products = points @ points.T
    launch(
        spread_kernel,
        (1,),
        products,
        draws.contiguous(),
        chosen,
        len(points),
        *draws.shape,
        POINTS=padded(len(points), least=1024),
        num_warps=16,
    )
    return chosen
