"""Each cluster's scatter, a tile at a time. A tile's products are in the points' precision."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import group_by


def members_of(labels: Tensor, n_clusters: int) -> tuple[Tensor, ...]:
    """The rows of each cluster."""
    order, bounds = group_by(labels, n_clusters)
    counts = bounds.diff().tolist()
    return order[: sum(counts)].split(counts)


def centered_tiles(values: Tensor, members: Tensor, center: Tensor) -> Iterator[Tensor]:
    """`values[members] - center`, in tiles."""
    for rows in members.split(max(1024, tile_rows(values, 4 * values.shape[1]))):
        yield values.index_select(0, rows).sub_(center)


def cluster_scatters(values: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    n_clusters, dim = centers.shape
    scatters = centers.new_zeros(n_clusters, dim, dim, dtype=torch.float64)
    for scatter, members, center in zip(scatters, members_of(labels, n_clusters), centers, strict=True):
        for tile in centered_tiles(values, members, center):
            scatter += tile.T @ tile
    return scatters
