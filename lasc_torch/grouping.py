"""Sorting items into numbered groups, without waiting for the host."""

import torch
from torch import Tensor


def group_by(keys: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """The stable order that sorts the flattened `keys`, and the groups' `n_groups + 1` bounds."""
    # A radix sort's time goes with the width of its keys.
    narrow = not torch.compiler.is_compiling() and n_groups < 2**15
    ordered, order = keys.flatten().to(torch.int16 if narrow else torch.int32).sort(stable=True)
    groups = torch.arange(n_groups + 1, dtype=ordered.dtype, device=keys.device)
    return order, torch.searchsorted(ordered, groups)
