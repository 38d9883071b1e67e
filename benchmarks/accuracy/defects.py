"""The default `AnomalyDetector` beside PatchCore's banks and one subspace, all on the same descriptors.

Each method scores an image in its own way. All make their maps as the detector does, so the pixel AUROC
compares only their distances.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from benchmarks.peers.patchcore import OneSubspace, PatchCore, coreset
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.data.folders import find_images
from lasc_torch.tasks.defects.defaults import defect_features
from lasc_torch.tasks.defects.evaluation import LabelledImages, pixel_curves, summarize
from lasc_torch.tasks.defects.maps import distances, spread

PRODUCTS = ("bottle", "commutator", "toothbrush")
FEW = 4
N_DRAWS = 3
BATCH = 8

Method = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From descriptors `(B, N, D)` to coarse maps and to scores."""


class ComputedOnce(lt.Features):
    """The default features, which remember each image's descriptors."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = defect_features()
        self.out_features = self.backbone.out_features
        self._known: dict[int, Tensor] = {}

    def prepare(self, images: Tensor) -> Tensor:
        return self.backbone.prepare(images)

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        keys = [hash(image.numpy(force=True).tobytes()) for image in images]
        if not all(key in self._known for key in keys):
            values, self.xy = self.backbone.describe(images)
            self._known.update(zip(keys, values, strict=True))
        return torch.stack([self._known[key] for key in keys]), self.xy

    def of_files(self, paths: Sequence[Path], device: torch.device) -> Tensor:
        """`(images, N, D)`."""
        return torch.stack([self([lt.load_image(path).to(device)]).values for path in paths])

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass
class Results:
    """One product's results, by the number of good images."""

    figures: dict[tuple[str, str], list[Row]] = field(default_factory=lambda: defaultdict(list))
    """By that and by the method, one for each draw."""
    false_alarms: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))


def _methods(detector: lt.AnomalyDetector, points: Tensor, xy: Tensor) -> dict[str, Method]:
    def subspaces(descriptors: Tensor) -> tuple[Tensor, Tensor]:
        maps = spread(distances(detector.encoder_, descriptors), xy[None])
        return maps, maps.amax((1, 2))

    def with_maps(peer: Method, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        heat, scores = peer(descriptors)
        return spread(heat, xy[None]), scores

    bank = coreset(points, 0.1, seeded(0))
    return {
        "AnomalyDetector": subspaces,
        "PatchCore, 10%": partial(with_maps, PatchCore(bank)),
        "PatchCore, 1%": partial(with_maps, PatchCore(bank[: len(bank) // 10])),
        "one subspace": partial(with_maps, OneSubspace(points)),
    }


@cache
@torch.no_grad()
def study(product: Path, device: torch.device) -> Results:
    """Fit on all of a product's good images, and on a few draws of four, and score its test images."""
    features = ComputedOnce().to(device)
    good = find_images([product / "train/good"])
    test = LabelledImages.find(product)
    sizes = [tuple(lt.load_image(path, None).shape[1:]) for path in test.paths]
    batches = features.of_files(test.paths, device).split(BATCH)
    draws = [[good[row] for row in random_places(len(good), FEW, seeded(seed))] for seed in range(N_DRAWS)]
    results = Results()
    for count, paths in [("all", good), *((str(FEW), draw) for draw in draws)]:
        # Four images are too few for the default rate, and the table gives the rate that is stated.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            detector = lt.AnomalyDetector(features, device=device).fit(paths)
        verdicts = detector.predict(test.paths)
        results.false_alarms[count].append(
            {
                "rate": detector.false_alarm_rate_,
                "good": verdicts[~test.is_defective],
                "defective": verdicts[test.is_defective],
            }
        )
        methods = _methods(detector, features.of_files(paths, device).flatten(0, 1), features.xy)
        seconds = race(3, **{name: partial(method, batches[0]) for name, method in methods.items()})
        for name, method in methods.items():
            maps, scores = map(torch.cat, zip(*map(method, batches), strict=True))
            figures = summarize(test, np.array(scores.tolist()), pixel_curves(test, list(maps), sizes))
            results.figures[count, name].append(figures | {"seconds": seconds[name] / len(batches[0])})
    return results


def studies(setup: Setup) -> dict[str, Results]:
    products = setup.amount(PRODUCTS, PRODUCTS[:1])
    return {name: study(setup.data / "defects" / name, setup.device) for name in products}


def run(setup: Setup) -> Iterator[Row]:
    by_product = studies(setup)
    for count, method in next(iter(by_product.values())).figures:
        draws = {product: results.figures[count, method] for product, results in by_product.items()}
        everything = [figures for some in draws.values() for figures in some]
        yield {
            "good images": count,
            "method": method,
            **{product: 100 * _mean("image_auroc", some) for product, some in draws.items()},
            "image AUROC": 100 * _mean("image_auroc", everything),
            "pixel AUROC": 100 * _mean("pixel_auroc", everything),
            "AUPRO": 100 * _mean("aupro", everything),
            "ms an image": 1e3 * _mean("seconds", everything),
        }


def _mean(name: str, rows: Sequence[Row]) -> float:
    return mean(row[name] for row in rows)
