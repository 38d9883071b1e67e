"""Weighted sums for each segment and dictionary entry. None of them mixes two bags' numbers."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.grouping import group_by
from lasc_torch.ops.backend import tile_rows
from lasc_torch.ops.rows import Rows


def sum_runs(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None = None) -> Tensor:
    """Sum `weights * table[rows]` over the runs that begin at `starts`, in a fixed order."""
    return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


def _pool_equal_bags(rows: Rows, amounts: Tensor, features: Tensor) -> Tensor:
    amounts = rows.weighted(amounts)
    n_entries, width = amounts.shape[1], features.shape[1]
    if rows.n_regions > 1:
        regions = torch.arange(rows.n_regions, device=amounts.device)
        inside = (rows.segments % rows.n_regions)[:, None] == regions
        amounts = (amounts[:, None] * inside[:, :, None]).flatten(1)
    bags = (rows.n_bags, rows.bag_length)
    return (amounts.unflatten(0, bags).mT @ features.unflatten(0, bags)).reshape(-1, n_entries, width)


def pool_dense(rows: Rows, code: Callable[[Tensor], tuple[Tensor, Tensor]], n_entries: int) -> Tensor:
    """Sum `amounts^T features` in each segment, `(segments, M, F)`.

    `code` maps `(n, D)` descriptors to their amounts `(n, M)` and features `(n, F)`.
    """
    step = tile_rows(rows.values, n_entries)
    if rows.bag_length is not None and (torch.compiler.is_compiling() or rows.bag_length <= step):
        return _pool_equal_bags(rows, *code(rows.values))
    order, bounds = group_by(rows.segments, rows.n_segments)

    def pooled(members: Tensor) -> Tensor:
        tile = rows.select(members)
        amounts, features = code(tile.values)
        return amounts.T @ tile.weighted(features)

    segments = (order[start:stop].split(step) for start, stop in pairwise(bounds.tolist()))
    return torch.stack([sum(map(pooled, tiles[1:]), pooled(tiles[0])) for tiles in segments])


def pool_sparse(rows: Rows, indices: Tensor, amounts: Tensor, features: Tensor, n_entries: int) -> Tensor:
    """Like `pool_dense`, for rows with `amounts` `(N, k)` in the entries `indices` alone."""
    if torch.compiler.is_exporting():
        dense = amounts.new_zeros(amounts.shape[0], n_entries).scatter(1, indices, amounts)
        return _pool_equal_bags(rows, dense, features)
    keys = rows.segments[:, None] * n_entries + indices
    order, bounds = group_by(keys, rows.n_segments * n_entries)
    amounts = rows.weighted(amounts).flatten()[order]
    sums = sum_runs(features, order // indices.shape[1], bounds[:-1], amounts)
    return sums.view(-1, n_entries, features.shape[1])


def pool_amounts(
    rows: Rows, indices: Tensor, amounts: Tensor, n_entries: int, pooling: str = "sum"
) -> Tensor:
    """Each entry's total or largest amount in each segment, `(segments, M, 1)`."""
    if pooling == "sum":
        return pool_sparse(rows, indices, amounts, torch.ones_like(amounts[:, :1]), n_entries)
    keys = (rows.segments[:, None] * n_entries + indices).flatten()
    largest = amounts.new_zeros(rows.n_segments * n_entries)
    largest = largest.scatter_reduce(0, keys, rows.weighted(amounts).flatten(), "amax")
    return largest.view(-1, n_entries, 1)


def pool_residuals(rows: Rows, indices: Tensor, amounts: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Sums of `amount * (y - mu)`, `(segments, M, D)`, and of the amounts, `(segments, M, 1)`."""
    origin = centers.detach().mean(0)
    sums = pool_sparse(rows, indices, amounts, rows.values - origin, len(centers))
    mass = pool_amounts(rows, indices, amounts, len(centers))
    return sums - mass * (centers - origin), mass
