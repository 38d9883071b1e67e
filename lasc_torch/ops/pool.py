"""Differentiable sums for each segment and dictionary entry. None of them mixes two bags' numbers."""

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import sum_by_key
from lasc_torch.backends.torch.segments import DenseCode, sum_products_by_segment
from lasc_torch.ops import portable
from lasc_torch.ops.rows import Rows


def pool_dense(rows: Rows, code: DenseCode, n_entries: int) -> Tensor:
    """Pool descriptors that have a share in every entry.

    Args:
        rows: The descriptors.
        code: Maps `(n, D)` descriptors to their shares `(n, M)` and their features `(n, F)`.
        n_entries: M.

    Returns:
        Each segment's sum of `shares^T features`, `(segments, M, F)`.
    """
    if rows.bag_length is not None and (
        torch.compiler.is_compiling() or rows.bag_length <= tile_rows(rows.values, n_entries)
    ):
        return portable.pool_equal_bags(rows, *code(rows.values))
    return sum_products_by_segment(rows.values, code, n_entries, rows.weights, rows.segments, rows.n_segments)


def pool_sparse(rows: Rows, indices: Tensor, amounts: Tensor, features: Tensor, n_entries: int) -> Tensor:
    """Pool descriptors that have a share in a few entries.

    Args:
        rows: The descriptors.
        indices: Each one's entries, `(N, k)`.
        amounts: Its shares in those, `(N, k)`.
        features: What it adds to them, `(N, F)`.
        n_entries: M.

    Returns:
        Each segment's sum of `amounts * features` for each entry, `(segments, M, F)`.
    """
    if torch.compiler.is_exporting():
        return portable.pool_sparse(rows, indices, amounts, features, n_entries)
    keys = rows.segments[:, None] * n_entries + indices
    sums = sum_by_key(features, keys, rows.weighted(amounts), rows.n_segments * n_entries)
    return sums.view(-1, n_entries, features.shape[1])


def pool_amounts(
    rows: Rows, indices: Tensor, amounts: Tensor, n_entries: int, pooling: str = "sum"
) -> Tensor:
    """Each entry's `"sum"` or `"max"` of the amounts in each segment, `(segments, M, 1)`."""
    if pooling == "sum":
        return pool_sparse(rows, indices, amounts, torch.ones_like(amounts[:, :1]), n_entries)
    keys = (rows.segments[:, None] * n_entries + indices).flatten()
    largest = amounts.new_zeros(rows.n_segments * n_entries)
    largest = largest.scatter_reduce(0, keys, rows.weighted(amounts).flatten(), "amax")
    return largest.view(-1, n_entries, 1)
