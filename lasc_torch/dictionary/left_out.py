"""Subspaces of some points, and of those points less any part of them, for little more than one fit.

All share one k-means. A cluster's mean and scatter without a part are the whole's less the part's, so no
number of a point that is left out remains in them.
"""

import torch
from torch import Tensor

from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.backends.grouping import group_by
from lasc_torch.dictionary.base import VARIANCE_FLOOR, usable_variance
from lasc_torch.dictionary.kmeans import cluster_means, partition
from lasc_torch.dictionary.subspaces import LocalPCA
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively
from lasc_torch.ops.search_centers import search_centers

MOST_SCATTER_NUMBERS = 2**27
"""The limit of `M * D * D`, as every cluster's scatter is held."""

_POINTS_TO_PLACE_A_CENTER = 256
_STEPS_ON_ALL_POINTS = 2
_SPARE_DIRECTIONS = 16


class SharedClusters:
    """The k-means clusters of `(N, D)` points, each with its scatter."""

    def __init__(self, points: Tensor, n_clusters: int, seed: int) -> None:
        some = random_rows(points, _POINTS_TO_PLACE_A_CENTER * n_clusters, seeded(seed))
        centers, _ = partition(some, n_clusters, seed, "auto")
        for _ in range(_STEPS_ON_ALL_POINTS):
            self.labels = search_centers(points, centers, 1).indices[:, 0]
            centers = cluster_means(points, self.labels, centers)
        self.points = points
        self.centers = centers
        self.seed = seed
        self.counts, self.sums, self.scatters = self._moments(torch.arange(len(points), device=points.device))

    def without(self, is_left_out: Tensor, p: int, shrinkage: float) -> tuple[Tensor, LocalPCA]:
        """The centres and the `local_pca` of the other points.

        A cluster that loses far more than its share owes itself to what is left out, and is dropped.
        """
        counts, sums, scatters = self._moments(is_left_out.nonzero()[:, 0])
        counts, sums = self.counts - counts, self.sums - sums
        torch.sub(self.scatters, scatters, out=scatters)
        shifts = sums / counts.clamp(min=1)[:, None]
        scatters.addcmul_(sums[:, :, None], shifts[:, None], value=-1)
        centers = self.centers + shifts
        pooled = scatters.sum(0) / counts.sum()
        stays = counts / counts.sum() >= self.counts / len(self.points) / 2
        if not stays.all():
            counts, centers, scatters = counts[stays], centers[stays], scatters[stays]

        scatters.add_(pooled, alpha=shrinkage).div_((counts + shrinkage).clamp(min=1)[:, None, None])
        mean_variance = usable_variance(pooled.trace().double() / len(pooled), centers)
        variances, bases = self._top_eigen(scatters.div_(mean_variance), pooled / mean_variance, p)
        variances = variances.clamp(min=VARIANCE_FLOOR) * mean_variance
        totals = scatters.diagonal(dim1=1, dim2=2).sum(1) * mean_variance
        return centers, LocalPCA(bases, variances, mean_variance, totals)

    def _moments(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cluster's count, sum and scatter about its centre, over these rows."""
        size, dim = self.centers.shape
        order, bounds = group_by(self.labels[rows], size)
        counts = bounds.diff()
        sums = self.centers.new_empty(size, dim)
        scatters = self.centers.new_empty(size, dim, dim)
        for cluster, members in enumerate(rows[order].split(counts.tolist())):
            offsets = self.points.index_select(0, members).sub_(self.centers[cluster])
            sums[cluster] = offsets.sum(0)
            scatters[cluster] = offsets.T @ offsets
        return counts, sums, scatters

    def _top_eigen(self, covariances: Tensor, pooled: Tensor, p: int) -> tuple[Tensor, Tensor]:
        """Where few of many directions are wanted, they leave a residual 0.1% above the least."""
        width = p + _SPARE_DIRECTIONS
        if 4 * width > len(pooled):
            return top_eigen(covariances.double(), p)
        # The noise reaches whatever directions the pooled ones lack.
        noise = torch.randn(len(pooled), width, generator=seeded(self.seed), device="cpu").to(pooled)
        guess = top_eigen(pooled, width)[1] + 1e-3 * noise
        return top_eigen_iteratively(covariances.matmul, covariances @ (covariances @ guess), p, 1)
