"""k-means: Lloyd's algorithm from a k-means++ start, with its early steps on a part of the points."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch._support import checks, distributed
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.registry import BackendError, Job, backend_for, resolved
from lasc_torch.dictionary import faiss_search
from lasc_torch.ops.pool_residuals import pool_residuals
from lasc_torch.ops.portable import center_scores
from lasc_torch.ops.rows import Rows
from lasc_torch.ops.search_centers import search_centers
from lasc_torch.ops.spread_centers import spread_centers

KMEANS_BACKENDS = ("auto", "faiss", "torch")

_MOST_SPREAD_CENTERS = 2048
_CANDIDATES_FOR_A_CENTER = 6
_EARLY_POINTS_A_CLUSTER = 256
_LEAST_EARLY_POINTS = 2**16
_MIDDLE_STEPS = 3
_REVIVAL_ROUNDS = 10
_POINTS_A_CLUSTER_IN_A_RUN = 32

Search = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Maps points and centres to each point's nearest centre, and its squared distance from it."""

_precision = ContextVar("precision_of_kmeans", default="float32")


class SmallClustersWarning(UserWarning):
    """Its advice is to change the dictionary's sizes, so a task that chose those itself leaves it out."""


class Clustering(NamedTuple):
    """What `kmeans` returns."""

    centers: Tensor
    """`(M, D)`."""
    labels: Tensor
    """Each point's nearest centre, `(N,)`."""
    inertia: float
    """The sum of squared distances to the nearest centres."""


@torch.no_grad()
def kmeans(
    points: Tensor,
    n_clusters: int,
    *,
    n_iter: int = 25,
    seed: int = 0,
    backend: str = "auto",
    precision: str | None = None,
) -> Clustering:
    """Cluster points by Lloyd's algorithm, from a k-means++ start.

    With more than 131,072 points and 512 to a cluster, the early steps see a random part of them,
    three more see four times as many, and the last sees all. That costs about half a percent of
    inertia. No cluster is left empty, unless there are fewer distinct points than clusters, which warns.

    Args:
        points: `(N, D)`.
        n_clusters: M.
        n_iter: The most steps.
        seed: Seeds the start and the parts.
        backend: Who finds the nearest centres: `"faiss"`, or `"torch"` for this library's own search.
            `"auto"` takes faiss only on a CPU, and there only without the compiled kernels.
        precision: `"float32"`, or `"int8"` to let the library's own search round as an encoder's does. The
            labels and the inertia that are returned are float32's. By default it is that of the encoder
            whose `fit` calls this, and otherwise float32.

    Returns:
        A named tuple of the `centers` `(M, D)`, the `labels` `(N,)` and the `inertia`.

    Example:
        >>> found = kmeans(torch.tensor([[0.0], [2.0], [10.0], [12.0]]), 2)
        >>> sorted(found.centers.flatten().tolist()), found.inertia
        ([1.0, 11.0], 4.0)
    """
    n_clusters = checks.integer("n_clusters", n_clusters)
    n_iter = checks.integer("n_iter", n_iter)
    checks.one_of("backend", backend, KMEANS_BACKENDS)
    if points.ndim != 2 or len(points) < n_clusters:
        raise ValueError(
            f"{n_clusters} clusters need an (N, D) matrix of at least as many points; "
            f"got shape {tuple(points.shape)}. Give more points or ask for fewer clusters."
        )
    points = points.to(torch.promote_types(points.dtype, torch.float32)).contiguous()
    if not points.sum().isfinite():
        raise ValueError("the points hold NaN or infinite values; drop those rows first")
    checks.one_of("precision", precision, (None, "float32", "int8"))
    with searching_in(precision or _precision.get()):
        centers, _ = partition(points, n_clusters, seed, backend, n_iter)
    labels, distances = _assign_and_revive(points, centers, _own_search, _REVIVAL_ROUNDS)
    return Clustering(centers, labels, float(distances.sum(dtype=torch.float64)))


@contextmanager
def searching_in(precision: str) -> Iterator[None]:
    """In this block k-means searches in 8 bits if `precision` is `"int8"`, and otherwise in float32."""
    token = _precision.set("int8" if precision == "int8" else "float32")
    try:
        yield
    finally:
        _precision.reset(token)


def partition(
    points: Tensor, n_clusters: int, seed: int, backend: str, n_iter: int = 25
) -> tuple[Tensor, Tensor]:
    """`kmeans` of checked points, less its last search: the centres, and the labels whose means they are."""
    search = _chosen_search(points, backend)
    generator = seeded(seed)
    centers = _spread_centers(points, n_clusters, generator)
    for part, n_steps in _schedule(points, n_clusters, n_iter - 1, generator):
        centers = _lloyd(part, centers, search, n_steps)
    labels, _ = _assign_and_revive(points, centers, search, _REVIVAL_ROUNDS)
    n_empty = int((cluster_sizes(labels, n_clusters) == 0).sum())
    if n_empty:
        warnings.warn(
            f"{n_empty} of {n_clusters} clusters are empty, as there are too few distinct points; "
            "give more varied data or ask for fewer clusters",
            SmallClustersWarning,
            stacklevel=4,
        )
    return cluster_means(points, labels, centers), labels


def faiss_obstacle(device: torch.device, dtype: torch.dtype = torch.float32) -> str | None:
    """Why `backend="auto"` would not take faiss for such points, or None if it would."""
    if resolved("auto") != "auto":
        return f"backend={resolved('auto')!r} was asked for"
    if device.type != "cpu":
        return "on a GPU the library's own search is used, which needs no memory beside torch's"
    if backend_for(Job("search_centers", device, dtype)).name == "cpu":
        return "the compiled kernels are faster than faiss"
    return faiss_search.obstacle()


def cluster_means(points: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    """The mean of each cluster, `(M, D)`. An empty one keeps its centre."""
    n_clusters = len(centers)
    # Short runs are summed in the points' precision, and the runs' sums in float64.
    run_length = _POINTS_A_CLUSTER_IN_A_RUN * n_clusters
    sums = centers.new_zeros(n_clusters, centers.shape[1] + 1, dtype=torch.float64)
    for span in _my_spans(points):
        some = points[span]
        runs = torch.arange(len(some), device=some.device) // run_length
        rows = Rows(some, None, runs, n_bags=-(-len(some) // run_length), n_regions=1)
        of_runs = pool_residuals(rows, labels[span, None], some.new_ones(len(some), 1), centers)
        sums += torch.cat(of_runs, 2).sum(0, dtype=torch.float64)
    distributed.total(sums)
    return centers.addcdiv(sums[:, :-1], sums[:, -1:].clamp(min=1)).to(centers.dtype)


def _chosen_search(points: Tensor, backend: str) -> Search:
    if backend == "faiss":
        reason = faiss_search.obstacle()
        if reason:
            raise BackendError(f"backend='faiss' cannot run: {reason}. Use backend='auto'.")
    elif backend == "torch" or faiss_obstacle(points.device, points.dtype):
        return partial(_own_search, precision=_precision.get())
    return faiss_search.FaissSearch(points.shape[1], points.device)


def _own_search(points: Tensor, centers: Tensor, precision: str = "float32") -> tuple[Tensor, Tensor]:
    nearest = search_centers(points, centers, 1, precision=precision)
    return nearest.indices[:, 0], -nearest.scores[:, 0]


def _schedule(
    points: Tensor, n_clusters: int, n_steps: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, int]]:
    """The points for the steps before the last, and how many steps each part gets."""
    n_early = max(_LEAST_EARLY_POINTS, _EARLY_POINTS_A_CLUSTER * n_clusters)
    if len(points) <= 2 * n_early:
        yield points, n_steps
        return
    middle = random_rows(points, 4 * n_early, generator)
    yield random_rows(middle, n_early, generator), max(0, n_steps - _MIDDLE_STEPS)
    yield middle, min(n_steps, _MIDDLE_STEPS)


def _lloyd(points: Tensor, centers: Tensor, search: Search, n_steps: int) -> Tensor:
    earlier_labels = None
    for _ in range(n_steps):
        labels, _ = _assign_and_revive(points, centers, search, rounds=1)
        if earlier_labels is not None and torch.equal(labels, earlier_labels):
            break
        centers = cluster_means(points, labels, centers)
        earlier_labels = labels
    return centers


def _spread_centers(points: Tensor, n_clusters: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++ on a sample."""
    if n_clusters > _MOST_SPREAD_CENTERS:
        return random_rows(points, n_clusters, generator).clone()
    sample = random_rows(points, max(4096, 16 * n_clusters), generator)
    draws = torch.rand(
        n_clusters, _CANDIDATES_FOR_A_CENTER, generator=generator, dtype=torch.float64, device="cpu"
    )
    return sample[spread_centers(sample - sample.mean(0), draws.to(points.device))]


def _assign_and_revive(points: Tensor, centers: Tensor, search: Search, rounds: int) -> tuple[Tensor, Tensor]:
    """`_assign`, after moving the centres of empty clusters, in place, to the worst-served points."""
    labels, distances = _assign(points, centers, search)
    for _ in range(rounds):
        empty = (cluster_sizes(labels, len(centers)) == 0).nonzero().squeeze(1)
        if len(empty) == 0:
            break
        worst = distances.topk(min(len(points), max(4096, 4 * len(empty)))).indices
        worst = worst[(points[worst] != centers[labels[worst]]).any(1)]
        if len(worst) == 0:
            break
        candidates = points[worst].unique(dim=0)
        farthest = center_scores(candidates, centers).amax(1).argsort(stable=True)[: len(empty)]
        centers[empty[: len(farthest)]] = candidates[farthest]
        # Bytes might not tell a revived centre from the one beside it.
        labels, distances = _assign(points, centers, _own_search if _precision.get() == "int8" else search)
    return labels, distances


def _assign(points: Tensor, centers: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    """`search`, a span at a time, shared among the processes."""
    spans = _my_spans(points)
    if len(spans) == distributed.n_processes() == 1:
        labels, distances = search(points, centers)
        return labels, distances.clamp_(min=0)
    labels = points.new_zeros(len(points), dtype=torch.int64)
    distances = points.new_zeros(len(points))
    for span in spans:
        labels[span], distances[span] = search(points[span], centers)
    return distributed.total(labels), distributed.total(distances.clamp_(min=0))


def _my_spans(points: Tensor) -> Sequence[slice]:
    step = 8 * tile_rows(points, points.shape[1])
    return distributed.my_share([slice(start, start + step) for start in range(0, len(points), step)])


def cluster_sizes(labels: Tensor, n_clusters: int) -> Tensor:
    """`bincount`, which on a GPU would wait for the host."""
    return labels.new_zeros(n_clusters).index_add_(0, labels, torch.ones_like(labels))
