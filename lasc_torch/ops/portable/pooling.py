"""Sums for each segment and dictionary entry, as the ops of the same names define them."""

from collections.abc import Iterator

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
    return pooling.by_segment([w @ tiled for tiled, _, w in pooling.runs(features)])


def pool_residuals(rows: Rows, indices: Tensor, amounts: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of `w (y - mu)` and `w`."""
    pooling = _Pooling(rows, indices, amounts, len(centers))
    sums = [
        w @ (y - centers.index_select(0, entries)[:, None]) for y, entries, w in pooling.runs(rows.values)
    ]
    return pooling.by_segment(sums), pooling.mass()


def pool_moments(
    rows: Rows, indices: Tensor, weights: Tensor, centers: Tensor, bases: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The sums of `w z`, `w z^2` and `w`."""
    pooling = _Pooling(rows, indices, weights, len(centers))
    sums = []
    for y, subspaces, w in pooling.runs(rows.values):
        z = project_tiles(y, subspaces, centers, bases)
        # Joining the two makes a runtime finish with this run's z before it starts on the next.
        sums.append(torch.cat([w @ z, w @ (z * z)], 2))
    first, second = pooling.by_segment(sums).chunk(2, 2)
    return first, second, pooling.mass()


def pool_products(rows: Rows, indices: Tensor, weights: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    """The sums of `w z z^T`."""
    pooling = _Pooling(rows, indices, weights, len(centers))
    sums = []
    for y, subspaces, w in pooling.runs(rows.values):
        z = project_tiles(y, subspaces, centers, bases)
        sums.append(((w * z.mT) @ z).flatten(1)[:, None])
    d = bases.shape[2]
    return pooling.by_segment(sums).unflatten(2, (d, d))


class _Pooling:
    """Tiles that each hold pairs of one segment and one entry, with those pairs' weights."""

    def __init__(self, rows: Rows, indices: Tensor, weights: Tensor, n_entries: int) -> None:
        self._tiles = Tiles(rows.segments[:, None] * n_entries + indices, rows.n_segments * n_entries)
        self._weights = self._tiles.amounts(rows.weighted(weights))
        self._n_entries = n_entries

    def runs(self, values: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each run's `values` `(tiles, TILE, F)`, entries `(tiles,)` and weights `(tiles, 1, TILE)`."""
        entries = [groups % self._n_entries for groups in self._tiles.groups]
        return zip(self._tiles.rows(values), entries, self._weights, strict=True)

    def by_segment(self, tile_sums: list[Tensor]) -> Tensor:
        """From `(tiles, 1, F)` for each run to `(segments, M, F)`."""
        return self._tiles.sum_by_group(tile_sums).unflatten(0, (-1, self._n_entries))

    def mass(self) -> Tensor:
        """The sums of the weights, `(segments, M, 1)`."""
        return self.by_segment([weights.sum(2, keepdim=True) for weights in self._weights])
