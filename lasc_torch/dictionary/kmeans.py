"""k-means, by faiss or in torch."""

import importlib
import sys
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lasc_torch._support import checks, distributed
from lasc_torch._support.resources import free_memory
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.backends.grouping import group_by, sum_runs
from lasc_torch.backends.registry import BackendError
from lasc_torch.ops.portable import center_scores
from lasc_torch.ops.search_centers import search_centers

KMEANS_BACKENDS = ("auto", "faiss", "torch")
_MOST_SPREAD_CENTERS = 2048
_REVIVAL_ROUNDS = 10


class Clustering(NamedTuple):
    """What `kmeans` returns."""

    centers: Tensor
    """`(M, D)`."""
    labels: Tensor
    """Each point's nearest centre, `(N,)`."""
    inertia: float
    """The sum of squared distances to the nearest centres."""


def _faiss() -> Any:
    return importlib.import_module("faiss")


def faiss_obstacle(device: torch.device) -> str | None:
    """Why `backend="auto"` would not take faiss for points on `device`, or None if it would."""
    if sys.platform == "darwin":
        return "on macOS faiss and torch clash over OpenMP"
    if distributed.n_processes() > 1:
        return "faiss cannot share its work among processes"
    # Its BLAS reserves 128 MiB a thread on import, and crashes the process if it cannot.
    needed = 2**27 * (torch.get_num_threads() + 2)
    if "faiss" not in sys.modules and free_memory(torch.device("cpu")) < needed:
        return "too little memory is free to load faiss"
    try:
        n_gpus = _faiss().get_num_gpus()
    except (ImportError, RuntimeError, OSError) as error:
        return f"faiss cannot be imported ({error})"
    return "this faiss has no GPU" if device.type == "cuda" and n_gpus == 0 else None


def _shares(points: Tensor) -> list[slice]:
    step = max(1, (2**24 if points.is_cpu else 2**27) // points.shape[1])
    spans = [slice(start, start + step) for start in range(0, len(points), step)]
    return list(distributed.my_share(spans))


def assign(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest centre, and its squared distance from it."""
    labels, errors = points.new_zeros(len(points), dtype=torch.int64), points.new_zeros(len(points))
    for rows in _shares(points):
        scores, indices, _ = search_centers(points[rows], centers, 1)
        labels[rows], errors[rows] = indices[:, 0], -scores[:, 0].clamp(max=0)
    return distributed.total(labels), distributed.total(errors)


def _counts(labels: Tensor, n_clusters: int) -> Tensor:
    return labels.new_zeros(n_clusters).index_add_(0, labels, torch.ones_like(labels))


def cluster_means(points: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    """The mean of each cluster; an empty one keeps its centre."""
    n_clusters, dim = centers.shape
    sums = centers.new_zeros(centers.shape, dtype=torch.float64)
    # Short runs are summed in the points' precision, and the runs' sums in float64.
    block = 32 * n_clusters
    for rows in _shares(points):
        some = labels[rows]
        keys = torch.arange(len(some), device=some.device) // block * n_clusters + some
        order, bounds = group_by(keys, -(-len(some) // block) * n_clusters)
        runs = sum_runs(points[rows], order, bounds[:-1])
        sums += runs.view(-1, n_clusters, dim).sum(0, dtype=torch.float64)
    counts = _counts(labels, n_clusters)[:, None]
    return torch.where(counts > 0, distributed.total(sums) / counts, centers).to(centers.dtype)


def _spread_centers(points: Tensor, n_clusters: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++ on a sample."""
    if n_clusters > _MOST_SPREAD_CENTERS:
        return random_rows(points, n_clusters, generator).clone()
    sample = random_rows(points, max(4096, 16 * n_clusters), generator)
    centered = sample - sample.mean(0)
    lengths = centered.square().sum(1)
    draws = torch.rand(n_clusters, 6, generator=generator, dtype=torch.float64, device="cpu")
    errors = torch.full_like(lengths, torch.inf)
    odds, chosen = torch.ones_like(lengths), []
    for draw in draws.to(points.device):
        ladder = odds.double().cumsum(0)
        tries = torch.searchsorted(ladder, draw * ladder[-1]).clamp_(max=len(sample) - 1)
        distances = lengths[tries, None] + lengths - 2 * centered[tries] @ centered.T
        outcomes = torch.minimum(distances.clamp_(min=0), errors)
        best = outcomes.sum(1).argmin(0, keepdim=True)
        chosen.append(tries[best])
        odds = errors = outcomes[best][0]
    return sample[torch.cat(chosen)]


def _assign_and_revive(points: Tensor, centers: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """`assign`, after moving the centres of empty clusters, in place, to the worst-served points."""
    labels, errors = assign(points, centers)
    for _ in range(rounds):
        dead = (_counts(labels, len(centers)) == 0).nonzero().squeeze(1)
        if len(dead) == 0:
            break
        worst = errors.topk(min(len(points), max(4096, 4 * len(dead)))).indices
        worst = worst[(points[worst] != centers[labels[worst]]).any(1)]
        fresh = points[worst].unique(dim=0) if len(worst) else points[:0]
        if len(fresh) == 0:
            break
        fresh = fresh[center_scores(fresh, centers).amax(1).argsort(stable=True)[: len(dead)]]
        centers[dead[: len(fresh)]] = fresh
        labels, errors = assign(points, centers)
    return labels, errors


def _lloyd_in_torch(points: Tensor, centers: Tensor, n_iter: int) -> Tensor:
    for _ in range(n_iter):
        labels, _ = _assign_and_revive(points, centers, rounds=1)
        centers, before = cluster_means(points, labels, centers), centers
        if torch.equal(centers, before):
            break
    return centers


def _lloyd_in_faiss(points: Tensor, centers: Tensor, n_iter: int) -> Tensor:
    faiss = _faiss()
    # faiss expands |y - mu|^2 as it stands. Moving the origin costs a copy, so only when it matters.
    origin = centers.mean(0)
    if origin.square().sum() > 100 * (centers - origin).square().sum(1).mean():
        points = points - origin
    else:
        origin = torch.zeros_like(origin)
    solver = faiss.Kmeans(
        points.shape[1],
        len(centers),
        niter=n_iter,
        gpu=int(points.is_cuda and faiss.get_num_gpus() > 0),
        min_points_per_centroid=1,
        max_points_per_centroid=len(points) // len(centers) + 1,
    )
    start = (centers - origin).float().numpy(force=True)
    solver.train(points.float().numpy(force=True), init_centroids=start)
    return torch.from_numpy(solver.centroids).to(centers) + origin


@torch.no_grad()
def kmeans(
    points: Tensor, n_clusters: int, *, n_iter: int = 25, seed: int = 0, backend: str = "auto"
) -> Clustering:
    """Cluster all `(N, D)` points by Lloyd's algorithm, from a k-means++ start.

    No cluster is left empty, unless there are fewer distinct points than clusters, which warns.

    Args:
        backend: `"faiss"`, `"torch"`, or `"auto"` for faiss where it can use the points' device.
    """
    n_clusters, n_iter = checks.integer("n_clusters", n_clusters), checks.integer("n_iter", n_iter)
    checks.one_of("backend", backend, KMEANS_BACKENDS)
    if points.ndim != 2 or len(points) < n_clusters:
        raise ValueError(
            f"{n_clusters} clusters need an (N, D) matrix of at least as many points; "
            f"got shape {tuple(points.shape)}. Give more points or ask for fewer clusters."
        )
    points = points.to(torch.promote_types(points.dtype, torch.float32)).contiguous()
    if not points.sum().isfinite():
        raise ValueError("the points hold NaN or infinite values; drop those rows first")
    if backend == "faiss" and (obstacle := faiss_obstacle(torch.device("cpu"))):
        raise BackendError(f"backend='faiss' cannot run: {obstacle}. Use backend='auto'.")
    use_faiss = backend == "faiss" or (backend == "auto" and not faiss_obstacle(points.device))
    lloyd = _lloyd_in_faiss if use_faiss else _lloyd_in_torch
    centers = lloyd(points, _spread_centers(points, n_clusters, seeded(seed)), n_iter)
    labels, errors = _assign_and_revive(points, centers, _REVIVAL_ROUNDS)
    if n_dead := int((_counts(labels, n_clusters) == 0).sum()):
        warnings.warn(
            f"{n_dead} of {n_clusters} clusters are empty, as there are too few distinct points; "
            "give more varied data or ask for fewer clusters",
            stacklevel=2,
        )
    return Clustering(centers, labels, float(errors.sum(dtype=torch.float64)))
