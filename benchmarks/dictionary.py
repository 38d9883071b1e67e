"""LASC's 256 x 64 dictionary from five million SIFT descriptors of 15-Scene's training images."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import lasc_torch as lt
from benchmarks import jobs
from benchmarks.kmeans import inertia
from benchmarks.release import RELEASE, released
from benchmarks.timing import Row, Setup, timed
from lasc_torch._support.seeds import seeded

N_POINTS = 5_000_000


def run(setup: Setup) -> Iterator[Row]:
    paths, _ = lt.class_folders(setup.data / "scene15/train")
    images = [lt.load_image(path).to(setup.device) for path in paths]
    points = lt.DenseSIFT().sample(images, N_POINTS // len(images), seeded(0))
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        inputs = {"points": points, "centers_file": str(Path(folder, "centers.pt"))}
        with released(setup, jobs.dictionary, **inputs) as release:
            for name, work in {"today": jobs.dictionary(**inputs), **release}.items():
                found[name] = timed(work)[1], inertia(points, torch.load(inputs["centers_file"]))
    for name, (seconds, its_inertia) in found.items():
        row: Row = {"what": name, "rows": len(points), "seconds": seconds}
        if RELEASE in found:
            row["times 0.1.0's speed"] = found[RELEASE][0] / seconds
            row["inertia over 0.1.0's"] = f"{its_inertia / found[RELEASE][1]:.4f}"
        yield row
