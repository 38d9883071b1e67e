"""k-means of SIFT descriptors, M = 256, 25 iterations: a million on a CPU, five million on a GPU."""

from collections.abc import Iterator

import torch

import lasc_torch as lt
from benchmarks.timing import Row, Setup, large_product, race, timed
from lasc_torch.dictionary.kmeans import faiss_obstacle


def run(setup: Setup) -> Iterator[Row]:
    n, seen = 5_000_000 if setup.on_gpu else 1_000_000, setup.training_bags.values
    points = seen[torch.randint(len(seen), (n,), device=setup.device)]
    points += 0.01 * torch.randn_like(points)
    product, operations = large_product(setup.device)
    results, product_seconds = {}, [race(5, product=product)["product"]]
    for backend in ["torch"] + ["faiss"] * (faiss_obstacle(setup.device) is None):
        lt.kmeans(points[:5000], 256, n_iter=1, backend=backend)
        results[backend] = timed(lambda backend=backend: lt.kmeans(points, 256, backend=backend))
        product_seconds.append(race(5, product=product)["product"])
    # The best of the rates around the runs, as one slow spell would put the floor above them.
    floor = 25 * 2 * n * 128 * 256 * min(product_seconds) / operations
    for backend, (found, seconds) in results.items():
        yield {
            "what": backend,
            "rows": n,
            "seconds": seconds,
            "times floor": seconds / floor,
            "inertia": found.inertia,
        }
