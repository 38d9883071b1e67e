"""The three presets and their rivals on test images, over five paired splits. It takes an hour or so.

With `LASC_BENCHMARK_CACHE` set to a folder, accuracies that are there already are not measured again.
"""

import os
import statistics
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import joblib
import numpy as np
from sklearn.metrics import balanced_accuracy_score

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, timed, with_interval
from benchmarks.peers import preset_rivals
from lasc_torch.experiments import layouts, protocols
from lasc_torch.experiments.config import Data
from lasc_torch.experiments.protocols import Split
from lasc_torch.tasks.classify.presets import deep_backbone

# Each one's folder, and its test images for a class.
DATA_SETS = {"scenes": ("scene15", 35), "objects": ("caltech256", 35), "aerial": ("land_use", 25)}
SIZES = (5, 25)
N_SPLITS = 5
METHODS = ("paper", "Fisher vector", "compact", "Fisher vector on compact's streams", "deep", "linear probe")
PAIRS = (
    ("compact", "paper"),
    ("compact", "Fisher vector"),
    ("compact", "Fisher vector on compact's streams"),
    ("deep", "linear probe"),
)

_CACHE = joblib.Memory(os.environ.get("LASC_BENCHMARK_CACHE"), verbose=0)


def split_of(data: Path, data_set: str, size: int, number: int, quick: bool) -> Split:
    """Of Caltech-256, only the 50 images a class that validation has seen are ever trained on."""
    folder, n_to_test = DATA_SETS[data_set]
    protocol = Data(
        train_per_class=[size], test_per_class=1 if quick else n_to_test, repeats=N_SPLITS, reserve=50
    )
    return list(protocols.splits(layouts.read_dataset(data / folder, "folders"), protocol, 0))[number]


@cache
def _remembering_backbone() -> lt.Backbone:
    return preset_rivals.RememberingBackbone(**deep_backbone().settings())


def _model(method: str, split: Split, is_timed: bool) -> lt.ImageClassifier:
    match method:
        case "Fisher vector":
            return preset_rivals.improved_fisher_vector()
        case "Fisher vector on compact's streams":
            return preset_rivals.fisher_vector_on_compact_streams(split.train.paths)
        case "linear probe":
            return preset_rivals.linear_probe(deep_backbone() if is_timed else _remembering_backbone())
        case "deep" if not is_timed:
            return lt.ImageClassifier(_remembering_backbone(), preset="deep")
    return lt.ImageClassifier(preset=method)


def fit_and_evaluate(method: str, split: Split, device: str, is_timed: bool = False) -> tuple[float, int]:
    """The mean class accuracy in percent, and the size of a code."""
    model = _model(method, split, is_timed).set_params(
        precision="float32", device=device, random_state=split.seed
    )
    predicted = model.fit(split.train.paths, split.train.labels).predict(split.test.paths)
    return 100 * balanced_accuracy_score(split.test.labels, predicted), model.encoder_.out_features


@_CACHE.cache
def measure(
    method: str, data: Path, data_set: str, size: int, number: int, device: str, quick: bool
) -> tuple[float, int]:
    """What `fit_and_evaluate` gives on one split."""
    return fit_and_evaluate(method, split_of(data, data_set, size, number, quick), device)


def _seconds(method: str, split: Split, device: str) -> float:
    return timed(lambda: fit_and_evaluate(method, split, device, is_timed=True))[1]


def run(setup: Setup) -> Iterator[Row]:
    device = str(setup.device)
    cells = setup.amount(list(product(DATA_SETS, SIZES)), [("aerial", 2)])
    titles = {cell: "{}, {}".format(*cell) for cell in cells}
    accuracies = {}
    seconds = cache(
        lambda method, *cell: _seconds(method, split_of(setup.data, *cell, 0, setup.quick), device)
    )
    for method in METHODS:
        code_sizes = []
        by_split: dict[str, dict[int, list[float]]] = {data_set: {} for data_set, _ in titles}
        for cell in titles:
            numbers = range(setup.amount(N_SPLITS, 2))
            outcomes = [measure(method, setup.data, *cell, number, device, setup.quick) for number in numbers]
            accuracies[method, *cell] = by_split[cell[0]][cell[1]] = [round(each, 2) for each, _ in outcomes]
            code_sizes += [code_size for _, code_size in outcomes]
        means = {title: statistics.fmean(accuracies[method, *cell]) for cell, title in titles.items()}
        means["mean"] = statistics.fmean(means.values())
        yield {
            "method": method,
            **{title: f"{mean:.1f}" for title, mean in means.items()},
            "code size": f"{max(code_sizes):,}",
            "seconds": seconds(method, *cells[-1]),
            "splits": by_split,
        }
    preset_rivals.RememberingBackbone.remembered.clear()
    for ours, rival in PAIRS:
        pairs = {title: (accuracies[ours, *cell], accuracies[rival, *cell]) for cell, title in titles.items()}
        pairs["mean"] = np.mean(list(pairs.values()), 0).tolist()
        intervals = {title: with_interval(*both) for title, both in pairs.items()}
        yield {"method": f"{ours} less {rival}", **intervals}
    ratios = {title: seconds("compact", *cell) / seconds("paper", *cell) for cell, title in titles.items()}
    ratios["mean"] = statistics.fmean(ratios.values())
    yield {"method": "compact's time over paper's", **{title: f"{r:.2f}" for title, r in ratios.items()}}
