"""Sums for each segment and dictionary entry, as the ops of the same names define them."""

import torch
from torch import Tensor

from lasc_torch.ops.portable.subspaces import project_tiles
from lasc_torch.ops.portable.tiles import Tiles
from lasc_torch.ops.rows import Rows


def pool_equal_bags(rows: Rows, amounts: Tensor, features: Tensor) -> Tensor:
    """Each segment's sum of `amounts^T features`, `(segments, M, F)`, for bags of one length."""
    amounts = rows.weighted(amounts)
    n_entries = amounts.shape[1]
    if rows.n_regions > 1:
        regions = torch.arange(rows.n_regions, device=rows.segments.device)
        is_in_region = (rows.segments % rows.n_regions)[:, None] == regions
        amounts = (amounts[:, None] * is_in_region[:, :, None]).flatten(1)
    by_bag = (rows.n_bags, rows.bag_length)
    sums = amounts.unflatten(0, by_bag).mT @ features.unflatten(0, by_bag)
    return sums.reshape(-1, n_entries, features.shape[1])


def pool_sparse(rows: Rows, indices: Tensor, amounts: Tensor, features: Tensor, n_entries: int) -> Tensor:
    """The sums of `amounts * features`, `(segments, M, F)`."""
    pooling = _Pooling(rows, indices, amounts, n_entries)
    return pooling.sums(pooling.tiles.rows(features))


def pool_residuals(rows: Rows, indices: Tensor, amounts: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of `w (y - mu)` and `w`."""
    pooling = _Pooling(rows, indices, amounts, len(centers))
    residuals = pooling.tiles.rows(rows.values) - centers.index_select(0, pooling.entries)[:, None]
    return pooling.sums(residuals), pooling.mass()


def pool_moments(
    rows: Rows, indices: Tensor, weights: Tensor, centers: Tensor, bases: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The sums of `w z`, `w z^2` and `w`."""
    pooling = _Pooling(rows, indices, weights, len(centers))
    z = project_tiles(pooling.tiles.rows(rows.values), pooling.entries, centers, bases)
    return pooling.sums(z), pooling.sums(z * z), pooling.mass()


class _Pooling:
    """Tiles that each hold pairs of one segment and one entry, with those pairs' weights."""

    def __init__(self, rows: Rows, indices: Tensor, weights: Tensor, n_entries: int) -> None:
        self.tiles = Tiles(rows.segments[:, None] * n_entries + indices, rows.n_segments * n_entries)
        self.entries = self.tiles.groups % n_entries
        self._weights = self.tiles.amounts(rows.weighted(weights))
        self._n_entries = n_entries

    def sums(self, terms: Tensor) -> Tensor:
        """From `(tiles, TILE, F)` to the weighted sums, `(segments, M, F)`."""
        return self._by_segment(self._weights @ terms)

    def mass(self) -> Tensor:
        """The sums of the weights, `(segments, M, 1)`."""
        return self._by_segment(self._weights.sum(2, keepdim=True))

    def _by_segment(self, tile_sums: Tensor) -> Tensor:
        return self.tiles.sum_by_group(tile_sums).view(-1, self._n_entries, tile_sums.shape[2])
