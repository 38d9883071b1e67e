"""Greedy k-means++, a centre at a time."""

import torch
from torch import Tensor


def spread_centers(points: Tensor, draws: Tensor) -> Tensor:
    energies = points.square().sum(1)
    distances = torch.full_like(energies, torch.inf)
    odds = torch.ones_like(energies)
    chosen = []
    for draw in draws:
        cumulative_odds = odds.double().cumsum(0)
        candidates = torch.searchsorted(cumulative_odds, draw * cumulative_odds[-1]).clamp_(
            max=len(points) - 1
        )
        to_candidates = energies[candidates, None] + energies - 2 * points[candidates] @ points.T
        distances_with_each = torch.minimum(to_candidates.clamp_(min=0), distances)
        best = distances_with_each.sum(1).argmin(0, keepdim=True)
        chosen.append(candidates[best])
        distances = distances_with_each[best][0]
        odds = distances
    return torch.cat(chosen)
