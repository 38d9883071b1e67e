"""A dictionary of affine subspaces: k-means, then PCA in each cluster."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.seeds import seeded
from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import group_by
from lasc_torch.dictionary.base import VARIANCE_FLOOR, Dictionary, usable_variance
from lasc_torch.dictionary.kmeans import cluster_means, kmeans
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively
from lasc_torch.ops.search_subspaces import search_subspaces

_MOST_DIRECT_DIM = 512
_COVARIANCE_BUDGET = 2**24
_SUBSPACE_ITERATIONS = 8


class _Clusters:
    """The points of each cluster, centred and in float64, a tile at a time."""

    def __init__(self, points: Tensor, labels: Tensor, centers: Tensor) -> None:
        order, bounds = group_by(labels, len(centers))
        self.members = [order[start:stop] for start, stop in pairwise(bounds.tolist())]
        self.points, self.centers = points, centers.double()

    def tiles(self, cluster: int) -> Iterator[Tensor]:
        for rows in self.members[cluster].split(max(1024, tile_rows(self.points, self.points.shape[1]))):
            yield self.points.index_select(0, rows).double().sub_(self.centers[cluster])

    def scatter(self, *clusters: int) -> Tensor:
        dim = self.points.shape[1]
        total = self.centers.new_zeros(dim, dim)
        for cluster in clusters:
            for tile in self.tiles(cluster):
                total.addmm_(tile.T, tile)
        return total

    def multiply(self, cluster: int, prior: Tensor, vectors: Tensor) -> Tensor:
        return sum((tile.T @ (tile @ vectors) for tile in self.tiles(cluster)), prior @ vectors)


def local_pca(
    points: Tensor, labels: Tensor, centers: Tensor, p: int, shrinkage: float, seed: int
) -> tuple[Tensor, Tensor]:
    """Each cluster's top `p` directions, and their floored variances.

    Every covariance is shrunk toward the pooled one, as if `shrinkage` points came from that, which
    gives a small cluster's spare directions a meaning.
    """
    (n_clusters, dim), clusters = centers.shape, _Clusters(points, labels, centers)
    mine = list(distributed.my_share(range(n_clusters)))
    pooled = distributed.total(clusters.scatter(*mine)) / len(points)
    prior = shrinkage * pooled
    bases, variances = pooled.new_zeros(n_clusters, dim, p), pooled.new_zeros(n_clusters, p)
    if dim <= max(_MOST_DIRECT_DIM, 4 * p):
        step = max(1, _COVARIANCE_BUDGET // dim**2)
        for batch in (mine[i : i + step] for i in range(0, len(mine), step)):
            scatters = torch.stack([clusters.scatter(cluster) for cluster in batch])
            variances[batch], bases[batch] = top_eigen(scatters.add_(prior), p)
    else:
        start = torch.randn(dim, min(dim, 2 * p + 8), generator=seeded(seed), device="cpu")
        for cluster in mine:
            multiply = partial(clusters.multiply, cluster, prior)
            found = top_eigen_iteratively(multiply, start.to(pooled), p, _SUBSPACE_ITERATIONS)
            variances[cluster], bases[cluster] = found
    sizes = variances.new_tensor([len(members) for members in clusters.members])
    variances = distributed.total(variances) / (sizes[:, None] + shrinkage).clamp(min=1)
    mean_variance = usable_variance(pooled.trace() / dim, centers)
    floored = variances.clamp(min=VARIANCE_FLOOR * mean_variance)
    return distributed.total(bases), floored


class AffineSubspaces(Dictionary):
    """`centers` `(M, D)`, `bases` `(M, D, p)` and `variances` `(M, p)`, largest first."""

    centers: Tensor
    bases: Tensor
    log_variances: Tensor

    def __init__(self, dim: int, size: int, p: int, trainable: bool) -> None:
        shapes = {"centers": (size, dim), "bases": (size, dim, p), "log_variances": (size, p)}
        super().__init__(trainable, **shapes)

    @property
    def variances(self) -> Tensor:
        return self.log_variances.exp()

    def fit(self, points: Tensor, seed: int, kmeans_backend: str, shrinkage: float, refine: int) -> None:
        """`refine` counts rounds of k-subspaces: points move to the subspace of least residual."""
        size, _, p = self.bases.shape
        centers, labels, _ = kmeans(points, size, seed=seed, backend=kmeans_backend)
        bases, variances = local_pca(points, labels, centers, p, shrinkage, seed)
        for _ in range(refine):
            labels = search_subspaces(points, centers, bases.to(points), None, 1)[0][:, 0]
            centers = cluster_means(points, labels, centers)
            bases, variances = local_pca(points, labels, centers, p, shrinkage, seed)
        if n_small := int((labels.bincount(minlength=size) < p).sum()):
            warnings.warn(
                f"{n_small} of {size} clusters have fewer points than subspace_dim={p}, so some of "
                "their directions come from the pooled covariance. Fit on more descriptors, or "
                "lower n_subspaces or subspace_dim.",
                stacklevel=2,
            )
        self.centers.copy_(centers)
        self.bases.copy_(bases)
        self.log_variances.copy_(variances.log())
