"""Pooling in which every descriptor has a share in every entry: a product for each tile of a segment."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import group_by

DenseCode = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps `(n, D)` descriptors to their shares `(n, M)` and their features `(n, F)`."""


def sum_products_by_segment(
    values: Tensor, code: DenseCode, n_entries: int, weights: Tensor | None, segments: Tensor, n_segments: int
) -> Tensor:
    """The sum of `shares^T (weights * features)` over each segment's rows, `(segments, M, F)`."""
    order, bounds = group_by(segments, n_segments)
    step = tile_rows(values, n_entries)

    def pooled(rows: Tensor) -> Tensor:
        shares, features = code(values.index_select(0, rows))
        return shares.T @ (features if weights is None else features * weights[rows, None])

    sums = []
    for start, stop in pairwise(bounds.tolist()):
        first_tile, *other_tiles = order[start:stop].split(step)
        sums.append(sum(map(pooled, other_tiles), pooled(first_tile)))
    return torch.stack(sums)
