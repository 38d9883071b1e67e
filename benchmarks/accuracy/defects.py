"""The detector's presets beside anomalib's PatchCore: accuracy, and the whole time from a file to its map."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race, timed
from lasc_torch.data.folders import find_images
from lasc_torch.tasks.defects.defaults import PRESETS
from lasc_torch.tasks.defects.evaluation import LabelledImages, pixel_curves, summarize

CHOSEN_ON = ("boards", "commutator", "solar_cells")
OTHERS = ("bottle", "fabric", "toothbrush")
NETWORKS = {"ResNet-18": "resnet18.tv_in1k", "WRN-50": "wide_resnet50_2.tv_in1k"}
BANKS = (0.01, 0.1)
TILED = "fabric"
BASELINE = "PatchCore, WRN-50, 1%"
N_TIMED = 6
_STORED = ("image_auroc", "pixel_auroc", "aupro", "misses at 5%", "ms", "fit seconds")

Answer = Callable[[Path], tuple[float, Tensor]]
"""From a file to its score and its map."""


class Product:
    """One set: its good images, and its labelled test images."""

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self.good = find_images([folder / "train/good"])
        self.test = LabelledImages.find(folder)
        self.sizes = [tuple(lt.load_image(path, None).shape[1:]) for path in self.test.paths]

    def figures(self, answer: Answer) -> Row:
        """What `lasc anomaly evaluate` gives, and the misses when 5% of the good test images are flagged."""
        scores, maps = zip(*map(answer, self.test.paths), strict=True)
        scores, is_defective = np.array(scores), self.test.is_defective
        curves = pixel_curves(self.test, maps, self.sizes) if self.test.masks else None
        line = np.quantile(scores[~is_defective], 0.95, method="higher")
        return summarize(self.test, scores, curves) | {
            "misses at 5%": int((scores[is_defective] <= line).sum())
        }


@dataclass
class Result:
    """One method on one set."""

    figures: Row
    answer: Answer


def detector(product: Product, good: Sequence[Path], setup: Setup, **settings: Any) -> Result:
    # Ten images are too few for the default rate, and the tables give the rate that is stated.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fitted, seconds = timed(lambda: lt.AnomalyDetector(device=setup.device, **settings).fit(good))

    def answer(path: Path) -> tuple[float, Tensor]:
        found = fitted.inspect(path)
        return found.score, torch.from_numpy(found.heat)

    return Result(
        product.figures(answer) | {"rate": fitted.false_alarm_rate_, "fit seconds": seconds}, answer
    )


def patchcore(product: Product, network: str, tiled: bool, setup: Setup) -> dict[float, Result]:
    """For each share of the descriptors in its bank. All but the times are kept in `runs/`."""
    from benchmarks.peers.patchcore import PatchCore

    peer = PatchCore(network, setup.device, product.sizes[0] if tiled else None)
    file = setup.runs / "defects" / f"{product.name}-{network}{'-tiled' * tiled}.pt"
    kept = torch.load(file, setup.device) if file.exists() else {"bank": peer.bank(product.good, max(BANKS))}
    answers = {
        share: partial(peer, kept["bank"][: int(len(kept["bank"]) * share / max(BANKS))]) for share in BANKS
    }
    if not file.exists():
        kept |= {share: product.figures(answer) for share, answer in answers.items()}
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(kept, file)
    return {share: Result(kept[share], answer) for share, answer in answers.items()}


def products(setup: Setup) -> list[Product]:
    return [Product(setup.data / "defects" / name) for name in setup.amount(CHOSEN_ON + OTHERS, OTHERS[:1])]


PRESET_FIGURES: dict[tuple[str, str], Row] = {}
"""By the set and the preset, for `defects_false_alarms` to find."""


def _study(product: Product, setup: Setup) -> dict[str, Row]:
    """Each method's figures, with its time when all take turns."""
    results = {preset: detector(product, product.good, setup, preset=preset) for preset in PRESETS}
    PRESET_FIGURES.update({(product.name, preset): results[preset].figures for preset in PRESETS})
    results["quick, in float32"] = detector(product, product.good, setup, precision="float32")
    if product.name == TILED:
        results["quick, squeezed"] = detector(product, product.good, setup, full_resolution=False)
    for name, network in list(NETWORKS.items())[: setup.amount(2, 1)]:
        for tiled in (False, True)[: 1 + (product.name == TILED)]:
            for share, result in patchcore(product, network, tiled, setup).items():
                results[f"PatchCore, {name}, {share:.0%}{', in tiles' * tiled}"] = result
    paths = product.test.paths[:: -(-len(product.test.paths) // (2 if product.name == TILED else N_TIMED))]
    rounds = {name: partial(_answer_all, result.answer, paths) for name, result in results.items()}
    seconds = race(setup.amount(3, 1), **rounds)
    return {
        name: result.figures | {"ms": 1e3 * seconds[name] / len(paths)} for name, result in results.items()
    }


def _answer_all(answer: Answer, paths: Sequence[Path]) -> None:
    for path in paths:
        answer(path)


def _stored(figures: Row) -> Row:
    return {key: figures[key] for key in _STORED if not np.isnan(figures.get(key, np.nan))}


def run(setup: Setup) -> Iterator[Row]:
    studies = {product.name: _study(product, setup) for product in products(setup)}
    methods = list(next(iter(studies.values())))
    baseline = setup.amount(BASELINE, methods[-2])

    def mean_of(figure: str, method: str, names: Sequence[str]) -> float:
        return float(np.nanmean([studies[name][method][figure] for name in names if name in studies]))

    untiled = [name for name in studies if name != TILED]
    for method in methods:
        yield {
            "part": "images",
            "method": method,
            **{name: 100 * study[method]["image_auroc"] for name, study in studies.items()},
            "mean": 100 * mean_of("image_auroc", method, list(studies)),
            "mean of the last three": 100 * mean_of("image_auroc", method, OTHERS),
            "ms": mean_of("ms", method, untiled),
            "time over WRN-50's 1%": mean_of("ms", method, untiled) / mean_of("ms", baseline, untiled),
            "sets": {name: _stored(study[method]) for name, study in studies.items()},
        }
    for method in methods:
        yield {
            "part": "pixels",
            "method": method,
            "pixel AUROC": 100 * mean_of("pixel_auroc", method, list(studies)),
            "AUPRO": 100 * mean_of("aupro", method, list(studies)),
            "cracks missed of 52": studies.get("commutator", {}).get(method, {}).get("misses at 5%", ""),
        }
    for method, figures in studies.get(TILED, {}).items():
        yield {
            "part": TILED,
            f"on {TILED}": method,
            "image AUROC": 100 * figures["image_auroc"],
            "AUPRO": 100 * figures["aupro"],
            "ms": figures["ms"],
        }
