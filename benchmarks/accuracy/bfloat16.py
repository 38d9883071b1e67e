"""The three jobs with their networks in float32 and in bfloat16, on the same images and seeds."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch import Tensor

import lasc_torch as lt
from benchmarks.accuracy import places, presets
from benchmarks.harness.timing import Row, Setup
from lasc_torch.data.folders import find_images
from lasc_torch.pipeline.precision import impose
from lasc_torch.tasks.defects.evaluation import LabelledImages
from lasc_torch.tasks.search.index import search_encoder, search_features

PRECISIONS = ("float32", "bfloat16")


class Outcome(NamedTuple):
    figure: float
    moves: Tensor
    """How far each image's answer moves when the fitted model goes over to float32, over its own size."""


def _moves(model: Any, answer: Callable[[list[Path]], Any], paths: list[Path]) -> Tensor:
    answers = []
    for _ in range(2):
        answers.append(torch.tensor(answer(paths)).view(len(paths), -1))
        impose("float32", model.features_)
    return (answers[0] - answers[1]).norm(dim=1) / answers[1].norm(dim=1)


def _defects(setup: Setup, product: Path, precision: str) -> Outcome:
    good = find_images([product / "train/good"])
    test = LabelledImages.find(product, with_masks=False)
    detector = lt.AnomalyDetector(precision=precision, device=setup.device)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = 100 * roc_auc_score(test.is_defective, -detector.fit(good).score_samples(test.paths))
    return Outcome(figure, _moves(detector, detector.score_samples, test.paths[::3]))


@cache
def _tokens(walk: Path, precision: str, device: torch.device) -> Tensor:
    features = search_features(precision=precision).to(device)
    return torch.stack([features([lt.load_image(path).to(device)])[0] for path in find_images([walk])])


def _places(setup: Setup, walk: str, precision: str) -> Outcome:
    root = setup.data / "gardens_point"
    day, night = (_tokens(root / each, precision, setup.device) for each in (walk, "night_right"))
    figures = []
    for seed in range(setup.amount(10, 1)):
        encoder = search_encoder(day.shape[2]).to(setup.device).fit(day, seed=seed)
        figures.append(float(places.recalls(places.best_five(encoder(day), encoder(night)))[0]))
    exact = encoder(_tokens(root / "night_right", "float32", setup.device))
    return Outcome(statistics.fmean(figures), (exact - encoder(night)).norm(dim=1).cpu())


def _deep(setup: Setup, data_set: str, precision: str) -> Outcome:
    split = presets.split_of(setup.data, data_set, setup.amount(5, 2), 0, setup.quick)
    model = lt.ImageClassifier(preset="deep", precision=precision, device=setup.device)
    predicted = model.fit(split.train.paths, split.train.labels).predict(split.test.paths)
    accuracy = 100 * balanced_accuracy_score(split.test.labels, predicted)
    return Outcome(accuracy, _moves(model, model.decision_function, split.test.paths[::10]))


def _row(job: str, trials: list[Callable[[str], Outcome]]) -> Row:
    outcomes = {precision: [trial(precision) for trial in trials] for precision in PRECISIONS}
    figures = {precision: [each.figure for each in outcomes[precision]] for precision in PRECISIONS}
    differences = [b - a for a, b in zip(*figures.values(), strict=True)]
    moves = torch.cat([each.moves for each in outcomes["bfloat16"]])
    return {
        "job": job,
        **{precision: f"{statistics.fmean(each):.2f}" for precision, each in figures.items()},
        "difference": f"{statistics.fmean(differences):+.2f}",
        "by set": ", ".join(f"{each:+.1f}" for each in differences),
        "moves in float32: mean, most": f"{moves.mean():.1%}, {moves.max():.1%}",
    }


def run(setup: Setup) -> Iterator[Row]:
    products = sorted(each for each in (setup.data / "defects").iterdir() if each.is_dir())
    yield _row("defects, image AUROC", [partial(_defects, setup, each) for each in products])
    yield _row("places, recall at 1", [partial(_places, setup, each) for each in ("day_right", "day_left")])
    data_sets = setup.amount(list(presets.DATA_SETS), ["aerial"])
    yield _row("the deep preset, accuracy", [partial(_deep, setup, each) for each in data_sets])
