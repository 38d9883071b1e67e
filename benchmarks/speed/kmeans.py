"""k-means of SIFT descriptors, M = 256, beside 25 full steps of faiss's own."""

import importlib
from collections.abc import Iterator

import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, timed
from lasc_torch.dictionary import faiss_search
from lasc_torch.ops.search_centers import search_centers


def inertia(points: Tensor, centers: Tensor) -> float:
    return -float(search_centers(points, centers.to(points), 1).scores.sum(dtype=torch.float64))


def _faiss_on_its_own(points: Tensor, size: int) -> Tensor:
    solver = importlib.import_module("faiss").Kmeans(
        128, size, niter=25, gpu=points.is_cuda, max_points_per_centroid=len(points)
    )
    solver.train(points.cpu().numpy())
    return torch.from_numpy(solver.centroids)


def run(setup: Setup) -> Iterator[Row]:
    seen = setup.training_bags.values
    size = setup.n_entries
    n_points = setup.amount(5_000_000 if setup.on_gpu else 1_000_000, 10_000)
    points = seen[torch.randint(len(seen), (n_points,), device=setup.device)]
    points += 0.01 * torch.randn_like(points)
    contenders = {"kmeans": lambda: lt.kmeans(points, size, backend="torch").centers}
    if faiss_search.obstacle() is None:
        contenders['kmeans, backend="faiss"'] = lambda: lt.kmeans(points, size, backend="faiss").centers
        contenders["faiss.Kmeans"] = lambda: _faiss_on_its_own(points, size)
    for name, work in contenders.items():
        centers, seconds = timed(work)
        yield {
            "what": name,
            "rows": len(points),
            "seconds": seconds,
            "inertia": f"{inertia(points, centers):,.0f}",
        }
