"""LASC's 256 x 64 dictionary from five million SIFT descriptors of 15-Scene's training images."""

from collections.abc import Iterator

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, timed
from benchmarks.speed.kmeans import inertia
from lasc_torch._support.seeds import seeded


def run(setup: Setup) -> Iterator[Row]:
    paths, _ = lt.class_folders(setup.data / "scene15/train")
    images = [lt.load_image(path).to(setup.device) for path in paths]
    points = lt.DenseSIFT().sample(images, setup.amount(5_000_000, 10_000) // len(images), seeded(0))
    lasc, seconds = timed(lambda: lt.LASC(128, setup.n_entries, 64).to(setup.device).fit(points))
    distance = inertia(points, lasc.dictionary.centers) / len(points)
    yield {"rows": len(points), "seconds": seconds, "mean squared distance to a centre": distance}
