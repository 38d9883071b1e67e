"""k-means of SIFT descriptors, M = 256, beside 25 full steps of faiss's own."""

import importlib
from collections.abc import Iterator

import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks.timing import Row, Setup, timed
from lasc_torch.dictionary import faiss_search
from lasc_torch.ops.search_centers import search_centers


def inertia(points: Tensor, centers: Tensor) -> float:
    return -float(search_centers(points, centers.to(points), 1).scores.sum(dtype=torch.float64))


def _faiss_on_its_own(points: Tensor) -> Tensor:
    solver = importlib.import_module("faiss").Kmeans(
        128, 256, niter=25, gpu=points.is_cuda, max_points_per_centroid=len(points)
    )
    solver.train(points.cpu().numpy())
    return torch.from_numpy(solver.centroids)


def run(setup: Setup) -> Iterator[Row]:
    seen = setup.training_bags.values
    points = seen[torch.randint(len(seen), (5_000_000 if setup.on_gpu else 1_000_000,), device=setup.device)]
    points += 0.01 * torch.randn_like(points)
    contenders = {"kmeans": lambda: lt.kmeans(points, 256, backend="torch").centers}
    if faiss_search.obstacle(setup.device) is None:
        contenders['kmeans, backend="faiss"'] = lambda: lt.kmeans(points, 256, backend="faiss").centers
        contenders["faiss.Kmeans"] = lambda: _faiss_on_its_own(points)
    for name, work in contenders.items():
        centers, seconds = timed(work)
        yield {
            "what": name,
            "rows": len(points),
            "seconds": seconds,
            "inertia": f"{inertia(points, centers):,.0f}",
        }
