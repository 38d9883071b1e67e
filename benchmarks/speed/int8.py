"""One photo in 8 bits over its own time in float32, on one thread, with each build that runs here."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from lasc_torch.backends.cpu import native
from lasc_torch.encoders.presets import PAPER_PYRAMID
from testbed.builds import running
from testbed.pooling import pool_images
from testbed.threads import threads


def _times(what: str, build: str, seconds: dict[str, float]) -> Row:
    in_ms = {f"{precision}, ms": 1e3 * each for precision, each in seconds.items()}
    return {"what": what, "build": build, **in_ms, "ratio": seconds["int8"] / seconds["float32"]}


def _row(
    what: str, build: str, encoder: lt.Encoder, encode: Callable[[lt.Encoder], Tensor], rounds: int
) -> Row:
    works = {each: partial(encode, encoder.with_settings(precision=each)) for each in ("float32", "int8")}
    with running(build), threads(1):
        seconds = race(rounds, **works)
        cosine = float(works["float32"]() @ works["int8"]().T)
    return _times(what, build, seconds) | {"cosine": f"{cosine:.4f}"}


def _kmeans(setup: Setup, build: str) -> Row:
    points = setup.training_bags.values[: setup.amount(None, 5_000)]
    works = {
        each: partial(lt.kmeans, points, setup.n_entries, precision=each) for each in ("float32", "int8")
    }
    with threads(1):
        seconds = race(setup.amount(3, 1), **works)
    exact, rounded = (work().inertia for work in works.values())
    return _times(f"k-means, {len(points):,} rows", build, seconds) | {
        "inertia": f"{rounded / exact - 1:+.2%}"
    }


def run(setup: Setup) -> Iterator[Row]:
    setup = Setup(torch.device("cpu"), setup.data, setup.photo_file, setup.quick)
    sift = lt.DenseSIFT()
    bags = sift(setup.photo)
    rounds = setup.amount(21, 1)

    def from_descriptors(encoder: lt.Encoder) -> Tensor:
        return encoder(bags)

    def from_pixels(encoder: lt.Encoder) -> Tensor:
        return encoder.normalize(pool_images(sift, encoder, setup.photo))

    builds = native.instruction_sets()
    for what, encode in {"LASC": from_descriptors, "LASC, from pixels": from_pixels}.items():
        yield from (_row(what, build, setup.lasc(), encode, rounds) for build in builds)
    others = {
        "the mixture, from pixels": setup.lasc(proximity="mixture"),
        "Fisher vector, from pixels": lt.FisherVector(
            128, setup.n_entries, pca_dim=64, pyramid=PAPER_PYRAMID
        ),
        "VLAD, from pixels": lt.VLAD(128, setup.n_entries, pyramid=PAPER_PYRAMID),
    }
    for what, encoder in others.items():
        encoder.fit(setup.training_bags, max_samples=setup.amount(150_000, 5_000))
        yield _row(what, builds[0], encoder, from_pixels, rounds)
    yield _kmeans(setup, builds[0])
