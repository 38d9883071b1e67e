"""A detector's fit, a frame and a query, from files, each over the time of its network alone."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from lasc_torch.data.folders import find_images

PRECISIONS = ("float32", "auto")
_BATCH = 4


def _network_alone(backbone: lt.Backbone, paths: Sequence[Path], batch: int, device: torch.device) -> Any:
    """A function that runs the network, and nothing else, on these images."""
    images = torch.cat([backbone.prepare(lt.load_image(path)[None].to(device) / 255) for path in paths])
    batches = images.contiguous(memory_format=torch.channels_last).split(batch)
    return lambda: [backbone._outputs(each, backbone._is_quick) for each in batches]


def _one_by_one(answer: Callable[[list[Path]], Any], paths: Sequence[Path]) -> None:
    for path in paths:
        answer([path])


def _rows(what: str, whole: dict[str, Any], alone: dict[str, Any], count: int, rounds: int) -> Iterator[Row]:
    seconds = race(rounds, **whole, **{f"{name} alone": work for name, work in alone.items()})
    for precision in PRECISIONS:
        yield {
            "what": what,
            "precision": precision,
            "ms": 1e3 * seconds[precision] / count,
            "network, ms": 1e3 * seconds[f"{precision} alone"] / count,
            "over the network": seconds[precision] / seconds[f"{precision} alone"],
            "over float32": seconds[precision] / seconds["float32"],
        }


def run(setup: Setup) -> Iterator[Row]:
    good = find_images([setup.data / "defects/bottle/train/good"])[:120]
    frames = find_images([setup.data / "defects/bottle/test/good"])
    day, night = (find_images([setup.data / "gardens_point" / walk]) for walk in ("day_right", "night_right"))
    queries = night[: setup.amount(20, 2)]
    rounds = setup.amount(5, 1)

    def alone(models: dict[str, Any], paths: Sequence[Path], batch: int) -> dict[str, Any]:
        return {
            name: _network_alone(each.features_, paths, batch, setup.device) for name, each in models.items()
        }

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        detectors = {
            each: lt.AnomalyDetector(precision=each, device=setup.device).fit(good) for each in PRECISIONS
        }
        fits = {name: partial(detector.fit, good) for name, detector in detectors.items()}
        yield from _rows(f"a fit on {len(good)} images", fits, alone(detectors, good, _BATCH), 1, rounds)
    verdicts = {name: partial(_one_by_one, each.predict, frames) for name, each in detectors.items()}
    yield from _rows("a frame", verdicts, alone(detectors, frames, 1), len(frames), 3 * rounds)

    indices = {each: lt.ImageIndex(precision=each, device=setup.device).fit(day) for each in PRECISIONS}
    searches = {name: partial(_one_by_one, each.search, queries) for name, each in indices.items()}
    yield from _rows("a query", searches, alone(indices, queries, 1), len(queries), rounds)
