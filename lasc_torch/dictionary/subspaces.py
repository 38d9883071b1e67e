"""A dictionary of affine subspaces: k-means, then PCA in each cluster."""

import warnings
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.seeds import seeded
from lasc_torch.backends.torch.cluster_scatters import centered_tiles, members_of
from lasc_torch.dictionary.base import VARIANCE_FLOOR, Dictionary, usable_variance
from lasc_torch.dictionary.kmeans import SmallClustersWarning, cluster_means, cluster_sizes, partition
from lasc_torch.ops.cluster_scatters import cluster_scatters
from lasc_torch.ops.eigen import top_eigen, top_eigen_iteratively
from lasc_torch.ops.search_subspaces import search_subspaces

_MOST_DIRECT_DIM = 512
_NUMBERS_IN_A_BATCH = 2**24
_MOST_KEPT_BATCHES = 4
_SUBSPACE_ITERATIONS = 8


class LocalPCA(NamedTuple):
    bases: Tensor
    """Each cluster's leading directions, `(M, D, p)`."""
    variances: Tensor
    """Along those, `(M, p)`, none below the floor."""
    mean_variance: Tensor
    """Within the clusters, for one dimension."""
    total_variances: Tensor
    """Each cluster's, over all dimensions, `(M,)`."""


def local_pca(
    points: Tensor, labels: Tensor, centers: Tensor, p: int, shrinkage: float, seed: int
) -> LocalPCA:
    """Each cluster's top `p` directions and their variances.

    Every covariance is shrunk toward the pooled one, as if `shrinkage` points came from that, which
    gives a small cluster's spare directions a meaning.
    """
    n_clusters, dim = centers.shape
    mine = list(distributed.my_share(range(n_clusters)))
    is_direct = dim <= max(_MOST_DIRECT_DIM, 4 * p)
    step = max(1, _NUMBERS_IN_A_BATCH // dim**2)
    batches = [mine[start : start + step] for start in range(0, len(mine), step)]

    # The pooled covariance needs every scatter first. Those that memory can hold are computed only once.
    kept: dict[int, Tensor] = {}
    pooled = centers.new_zeros(dim, dim, dtype=torch.float64)
    traces = pooled.new_zeros(n_clusters)
    for number, batch in enumerate(batches):
        scatters = _scatters(points, labels, centers, batch)
        pooled += scatters.sum(0)
        traces[batch] = scatters.diagonal(dim1=1, dim2=2).sum(1)
        if is_direct and number < _MOST_KEPT_BATCHES:
            kept[number] = scatters
    pooled = distributed.total(pooled) / len(points)
    prior = shrinkage * pooled

    bases = pooled.new_zeros(n_clusters, dim, p)
    eigenvalues = pooled.new_zeros(n_clusters, p)
    if is_direct:
        for number, batch in enumerate(batches):
            scatters = kept.pop(number) if number in kept else _scatters(points, labels, centers, batch)
            eigenvalues[batch], bases[batch] = top_eigen(scatters.add_(prior), p)
    else:
        guess = torch.randn(dim, min(dim, 2 * p + 8), generator=seeded(seed), device="cpu").to(pooled)
        members = members_of(labels, n_clusters)
        for cluster in mine:
            multiply = partial(_multiply, points, members[cluster], centers[cluster], prior)
            eigenvalues[cluster], bases[cluster] = top_eigen_iteratively(
                multiply, guess, p, _SUBSPACE_ITERATIONS
            )

    sizes = (cluster_sizes(labels, n_clusters).double() + shrinkage).clamp(min=1)
    mean_variance = usable_variance(pooled.trace() / dim, centers)
    variances = (distributed.total(eigenvalues) / sizes[:, None]).clamp(min=VARIANCE_FLOOR * mean_variance)
    total_variances = (distributed.total(traces) + prior.trace()) / sizes
    return LocalPCA(distributed.total(bases), variances, mean_variance, total_variances)


def _scatters(points: Tensor, labels: Tensor, centers: Tensor, clusters: list[int]) -> Tensor:
    """Those of some clusters."""
    if len(clusters) == len(centers):
        return cluster_scatters(points, labels, centers)
    numbers = labels.new_full((len(centers),), len(clusters))
    numbers[clusters] = torch.arange(len(clusters), device=labels.device)
    return cluster_scatters(points, numbers[labels], centers[clusters])


def _multiply(points: Tensor, members: Tensor, center: Tensor, prior: Tensor, vectors: Tensor) -> Tensor:
    """`(scatter + prior) @ vectors`, without the scatter."""
    products = (tile.T @ (tile @ vectors.to(tile.dtype)) for tile in centered_tiles(points, members, center))
    return sum(products, prior @ vectors)


def warn_of_small_clusters(labels: Tensor, n_clusters: int, p: int) -> None:
    """Warn if some clusters have too few points to span `p` directions."""
    n_small = int((labels.bincount(minlength=n_clusters) < p).sum())
    if n_small:
        warnings.warn(
            f"{n_small} of {n_clusters} clusters have fewer points than subspace_dim={p}, so some of "
            "their directions come from the pooled covariance. Fit on more descriptors, or "
            "lower n_subspaces or subspace_dim.",
            SmallClustersWarning,
            stacklevel=3,
        )


class AffineSubspaces(Dictionary):
    """`centers` `(M, D)`, `bases` `(M, D, p)` and `variances` `(M, p)`, largest first."""

    centers: Tensor
    bases: Tensor
    log_variances: Tensor

    def __init__(self, dim: int, size: int, p: int, trainable: bool, **others: tuple[int, ...]) -> None:
        super().__init__(
            trainable, centers=(size, dim), bases=(size, dim, p), log_variances=(size, p), **others
        )

    @property
    def variances(self) -> Tensor:
        return self.log_variances.exp()

    def fit(self, points: Tensor, seed: int, kmeans_backend: str, shrinkage: float, refine: int) -> Tensor:
        """Fit in place, and return the mean variance within the first clusters, for one dimension.

        `refine` counts the rounds in which points then move to the subspace that suits them best.
        """
        size, _, p = self.bases.shape
        centers, labels = self._first_clusters(points, seed, kmeans_backend)
        mean_variance = self.fill(points, labels, centers, shrinkage, seed).mean_variance
        generator = seeded(seed)
        for _ in range(refine):
            centers, labels = self._next_clusters(points, generator)
            self.fill(points, labels, centers, shrinkage, seed)
        warn_of_small_clusters(labels, size, p)
        return mean_variance

    def fill(self, points: Tensor, labels: Tensor, centers: Tensor, shrinkage: float, seed: int) -> LocalPCA:
        """Give each of these clusters its subspace."""
        pca = local_pca(points, labels, centers, self.bases.shape[2], shrinkage, seed)
        self.take(centers, pca)
        return pca

    def take(self, centers: Tensor, pca: LocalPCA) -> None:
        """Hold these subspaces."""
        self.centers.copy_(centers)
        self.bases.copy_(pca.bases)
        self.log_variances.copy_(pca.variances.log())

    def _first_clusters(self, points: Tensor, seed: int, kmeans_backend: str) -> tuple[Tensor, Tensor]:
        """The centres and the points' labels, by k-means."""
        return partition(points, len(self.centers), seed, kmeans_backend)

    def _next_clusters(self, points: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """A step of k-subspaces, by the least residual."""
        centers = self.centers.to(points)
        labels = search_subspaces(points, centers, self.bases.to(points), None, 1)[0][:, 0]
        return cluster_means(points, labels, centers), labels
