"""`BagClassifier`'s default on four multiple-instance sets, beside mean pooling and an attention head.

Accuracy is the mean of five ten-fold cross-validations, on the same folds for all. Seconds are for one
fit and the prediction of its fold, with nothing else running: the head's accuracy comes from ten heads
trained side by side, but its time from one trained alone.
"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, timed
from benchmarks.peers import attention_head

DATA_SETS = ("musk1", "elephant", "fox", "tiger")
N_FOLDS = 10
N_REPEATS = 5
METHODS = ("BagClassifier", "mean pooling", "attention head")

Fold = tuple[np.ndarray, np.ndarray]


def read(file: Path) -> tuple[list[np.ndarray], np.ndarray]:
    """The bags and their 0/1 labels. A row of the file is a label, a bag's number and the features."""
    table = np.loadtxt(file, delimiter=",", dtype=np.float32)
    members = [table[table[:, 1] == number] for number in np.unique(table[:, 1])]
    return [rows[:, 2:] for rows in members], np.array([int(rows[:, 0].max() > 0) for rows in members])


def ours(bags: list[np.ndarray], labels: np.ndarray, fold: Fold, device: torch.device) -> np.ndarray:
    """The labels of the fold's test rows, by the default `BagClassifier`."""
    train, test = fold
    model = lt.BagClassifier(device=device).fit([bags[row] for row in train], labels[train])
    return model.predict([bags[row] for row in test])


def mean_pooling(bags: list[np.ndarray], labels: np.ndarray, fold: Fold, device: torch.device) -> np.ndarray:
    """The same by a linear SVM on standardised bag means."""
    train, test = fold
    means = np.stack([bag.mean(0) for bag in bags])
    model = make_pipeline(StandardScaler(), lt.LinearSVM((1e-4, 1e-3, 1e-2, 1e-1, 1), device=device))
    return model.fit(means[train], labels[train]).predict(means[test])


def _cross_validate(
    predict: Callable[[Fold], np.ndarray], labels: np.ndarray, repeats: list[list[Fold]]
) -> tuple[float, float]:
    """The accuracy, and the median seconds of a fold."""
    is_right = []
    seconds = []
    for folds in repeats:
        for fold in folds:
            predicted, taken = timed(partial(predict, fold))
            is_right.extend(predicted == labels[fold[1]])
            seconds.append(taken)
    return float(np.mean(is_right)), statistics.median(seconds)


def _attention(
    bags: list[np.ndarray], labels: np.ndarray, repeats: list[list[Fold]], device: torch.device
) -> tuple[float, float]:
    predict = partial(attention_head.predictions, [torch.tensor(bag, device=device) for bag in bags], labels)
    accuracy = np.mean([predict(folds, seed) == labels for seed, folds in enumerate(repeats)])
    _, seconds = timed(lambda: predict(repeats[0][:1], 0))
    return float(accuracy), seconds


def _row(name: str, figures: np.ndarray) -> Row:
    """From an accuracy and a time for each method."""
    accuracies, seconds = (column.tolist() for column in figures.T)
    row: Row = {"data": name}
    row |= {f"{method}, %": 100 * accuracy for method, accuracy in zip(METHODS, accuracies, strict=True)}
    row |= {f"{method}, seconds": taken for method, taken in zip(METHODS, seconds, strict=True)}
    return row


def run(setup: Setup) -> Iterator[Row]:
    assert setup.data is not None
    results = []
    for name in setup.amount(DATA_SETS, DATA_SETS[:1]):
        bags, labels = read(setup.data / "bags" / f"{name}.csv")
        n_folds, n_repeats = setup.amount((N_FOLDS, N_REPEATS), (2, 1))
        splitters = [StratifiedKFold(n_folds, shuffle=True, random_state=seed) for seed in range(n_repeats)]
        repeats = [list(splitter.split(labels, labels)) for splitter in splitters]
        figures = [
            _cross_validate(partial(ours, bags, labels, device=setup.device), labels, repeats),
            _cross_validate(partial(mean_pooling, bags, labels, device=setup.device), labels, repeats),
            _attention(bags, labels, repeats, setup.device),
        ]
        results.append(figures)
        yield _row(name, np.array(figures))
    yield _row("mean", np.mean(results, 0))
