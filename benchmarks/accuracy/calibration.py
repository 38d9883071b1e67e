"""Whether the default model's probabilities mean what they say, on test images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup
from lasc_torch.tasks.classify.evaluation import expected_calibration_error

DATA_SETS = ("scene15", "land_use")
_N_SIMULATIONS = 200


def calibration(probabilities: NDArray[Any], truth: NDArray[Any]) -> Row:
    """The figures for `(images, classes)` probabilities, given the column of each image's true class."""
    confidence = probabilities.max(1)
    return {
        "accuracy": float((probabilities.argmax(1) == truth).mean()),
        "mean probability": float(confidence.mean()),
        "calibration error": expected_calibration_error(probabilities, truth),
        "error by chance": _error_by_chance(probabilities),
    }


def _error_by_chance(probabilities: NDArray[Any]) -> float:
    """The error that this few images would show if the probabilities were exactly right."""
    generator = np.random.default_rng(0)
    cumulative = probabilities.cumsum(1)
    errors = []
    for _ in range(_N_SIMULATIONS):
        drawn = (cumulative < generator.random((len(probabilities), 1))).sum(1)
        errors.append(expected_calibration_error(probabilities, drawn))
    return float(np.mean(errors))


def run(setup: Setup) -> Iterator[Row]:
    assert setup.data is not None
    for name in setup.amount(DATA_SETS, DATA_SETS[:1]):
        model = lt.ImageClassifier(device=setup.device).set_params(encoder__n_subspaces=setup.n_entries)
        model.fit(*lt.class_folders(setup.data / name / "train"))
        paths, labels = lt.class_folders(setup.data / name / "test")
        truth = np.searchsorted(model.classes_, labels)
        yield {"data": name, "test images": len(paths)} | calibration(model.predict_proba(paths), truth)
