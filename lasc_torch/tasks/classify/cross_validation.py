"""Accuracy on samples that no stage has seen, from the training set alone."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.samples import Samples
from lasc_torch.learning.splits import group_folds
from lasc_torch.tasks.classify.evaluation import Evaluation, label_marks
from lasc_torch.tasks.classify.predictions import Predictions, predict


@dataclass(frozen=True)
class CrossValidation:
    """Every sample's prediction, by the model that was fitted without its fold.

    Attributes:
        evaluation: Of all the folds together.
        folds: The rows that each fold held out.
    """

    evaluation: Evaluation
    folds: list[list[int]]

    def summary(self) -> dict[str, Any]:
        """The figures for all folds together, and each fold's accuracy."""
        figures = self.evaluation.summary()
        del figures[self.evaluation.samples.noun]
        return figures | {"folds": [float(self.evaluation.is_right[rows].mean()) for rows in self.folds]}


def cross_validate(model: Any, samples: Samples, n_folds: int, seed: int) -> CrossValidation:
    """Fit a copy of `model` on all folds but one, dictionary included, and predict that one.

    Args:
        model: An `ImageClassifier` or a `BagClassifier`, which is left as it is.
        samples: With labels, and with groups if some must stay together.
        n_folds: At least two.
        seed: Decides the folds.
    """
    classes = sorted({label for labels in samples.label_lists() for label in labels})
    truth = label_marks(samples, classes)
    folds = held_out_rows(truth, samples.groups, n_folds, seed)
    _check_training_parts(truth, folds, classes)
    # A class that a fold's model has never seen keeps these, and is never predicted.
    scores = np.full(truth.shape, np.finfo(np.float32).min)
    probabilities = np.zeros(truth.shape)
    for rows in folds:
        training = samples.subset(np.setdiff1d(range(len(samples)), rows).tolist())
        fitted = training.fit(copy.deepcopy(model))
        found = predict(fitted, samples.subset(rows).inputs)
        cells = np.ix_(rows, [classes.index(name) for name in found.classes])
        scores[cells] = found.scores
        probabilities[cells] = found.probabilities
    predictions = Predictions(classes, scores, probabilities, samples.is_multilabel)
    return CrossValidation(Evaluation(samples, predictions, truth), folds)


def held_out_rows(
    truth: NDArray[np.bool_], groups: list[str] | None, n_folds: int, seed: int
) -> list[list[int]]:
    """Deal whole groups to the folds, so that each has about the same share of every class.

    Args:
        truth: Whether each sample has each label, `(samples, classes)`.
        groups: Each sample's group, or None if each stands alone.
        n_folds: At least two.
        seed: Decides the deal.

    Returns:
        The rows of each fold.
    """
    units = np.arange(len(truth)) if groups is None else np.array(groups)
    n_units = len(np.unique(units))
    if not 2 <= n_folds <= n_units:
        what = "samples" if groups is None else "groups"
        raise ValueError(f"--cv must be from 2 to the number of {what}, which is {n_units}; got {n_folds}")
    # A sample with several labels is dealt by its rarest.
    strata = np.where(truth, truth.sum(0), np.inf).argmin(1)
    if np.bincount(strata).max() < n_folds:
        raise ValueError(f"no class has as many samples as there are folds, {n_folds}; lower --cv")
    fold_of_row = group_folds(strata, units, n_folds, seed)
    folds = [np.flatnonzero(fold_of_row == number).tolist() for number in range(n_folds)]
    if not all(folds):
        raise ValueError(f"the groups are too few or too unequal to fill {n_folds} folds; lower --cv")
    return folds


def _check_training_parts(truth: NDArray[np.bool_], folds: list[list[int]], classes: list[str]) -> None:
    for rows in folds:
        is_learnt = np.delete(truth, rows, axis=0).any(0)
        if is_learnt.all():
            continue
        cause = f"all samples of the class {classes[is_learnt.argmin()]!r} fall in one fold"
        if is_learnt.sum() < 2:
            raise ValueError(f"{cause}, which leaves one class to fit on; each needs two groups or samples")
        warnings.warn(f"{cause}, so they count as mistakes", stacklevel=3)
