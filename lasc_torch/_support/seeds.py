"""Random draws that touch no global state, and come out the same on every device."""

import torch
from torch import Tensor

from lasc_torch._support import checks


def seeded(seed: int) -> torch.Generator:
    """A private generator. It is on the CPU, so that a seed draws the same on every device."""
    return torch.Generator().manual_seed(checks.integer("seed", seed, 0, 2**63 - 1))


def random_places(total: int, count: int, generator: torch.Generator) -> Tensor:
    """`count` different numbers below `total` in rising order, or all if there are no more. On the CPU."""
    if total <= count:
        return torch.arange(total, device="cpu")
    shuffle = torch.randperm(total, generator=generator, device="cpu")
    is_chosen = torch.zeros(total, dtype=torch.bool, device="cpu").index_fill_(0, shuffle[:count], True)
    return is_chosen.nonzero()[:, 0]


def random_rows(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` different rows in their own order, or all of them if there are no more."""
    if len(points) <= count:
        return points
    return points.index_select(0, random_places(len(points), count, generator).to(points.device))
