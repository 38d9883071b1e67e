"""Sorting items into numbered groups and summing each, in a fixed order and without waiting for the host."""

import torch
import torch.nn.functional as F
from torch import Tensor


def group_by(keys: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """The stable order that sorts the flattened `keys`, and the groups' `n_groups + 1` bounds.

    Example:
        >>> group_by(torch.tensor([2, 0, 2, 0]), 3)
        (tensor([1, 3, 0, 2]), tensor([0, 2, 2, 4]))
    """
    # A radix sort's time goes with the width of its keys.
    narrow = not torch.compiler.is_compiling() and n_groups < 2**15
    sorted_keys, order = keys.flatten().to(torch.int16 if narrow else torch.int32).sort(stable=True)
    groups = torch.arange(n_groups + 1, dtype=sorted_keys.dtype, device=keys.device)
    return order, torch.searchsorted(sorted_keys, groups)


def sum_runs(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None = None) -> Tensor:
    """Sum `weights * table[rows]` over the runs of `rows` that begin at `starts`."""
    return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


def sum_by_key(features: Tensor, keys: Tensor, amounts: Tensor, n_keys: int) -> Tensor:
    """Add `amounts[i, j] * features[i]` to the row `keys[i, j]` of a new `(n_keys, F)` table."""
    order, bounds = group_by(keys, n_keys)
    rows = order // keys.shape[1]
    return sum_runs(features, rows, bounds[:-1], amounts.flatten()[order])
