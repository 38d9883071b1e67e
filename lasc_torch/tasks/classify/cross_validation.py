"""Figures on samples that no stage has seen, from the training set alone."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor

from lasc_torch.data.samples import Samples
from lasc_torch.learning.copies import is_original
from lasc_torch.learning.splits import group_folds, joined_groups
from lasc_torch.tasks.classify.evaluation import Evaluation, label_marks
from lasc_torch.tasks.classify.predictions import Predictions, predict
from lasc_torch.tasks.classify.regression_figures import RegressionEvaluation

_MOST_STRATA = 5


@dataclass(frozen=True)
class CrossValidation:
    """Every sample's prediction, by the model that was fitted without its fold.

    Attributes:
        evaluation: Of all the folds together. It has one of each set of copies, and no stray blank.
        folds: The rows of that which each fold held out.
    """

    evaluation: Evaluation | RegressionEvaluation
    folds: list[list[int]]

    def summary(self) -> dict[str, Any]:
        """The figures for all folds together, and each fold's accuracy or R squared."""
        figures = self.evaluation.summary()
        del figures[self.evaluation.samples.noun]
        return figures | {"folds": list(map(self.evaluation.score, self.folds))}


def cross_validate(model: Any, samples: Samples, n_folds: int, seed: int) -> CrossValidation:
    """Fit a copy of `model` on all folds but one, dictionary included, and predict that one.

    Args:
        model: A classifier of images or bags, or a `BagRegressor`, which is left as it is.
        samples: With labels, and with groups if some must stay together.
        n_folds: At least two.
        seed: Decides the folds.
    """
    survey = model._survey(samples.inputs)
    if samples.groups is not None:
        samples = replace(samples, groups=list(map(str, joined_groups(samples.groups, survey.originals))))
    classes = [] if is_regressor(model) else sorted({label for own in samples.label_lists() for label in own})
    truth = label_marks(samples, classes) if classes else np.zeros((len(samples), 0), bool)
    counted = np.flatnonzero(is_original(survey.originals).numpy() & survey.set_strays_aside(truth))
    judged = samples.subset(counted.tolist())
    truth = truth[counted]
    folds = held_out_rows(truth if classes else _strata(judged, n_folds), judged.groups, n_folds, seed)

    def models() -> Iterator[tuple[list[int], Any]]:
        for rows in folds:
            is_training = np.isin(survey.originals.numpy(), np.delete(counted, rows))
            yield rows, samples.subset(np.flatnonzero(is_training).tolist()).fit(copy.deepcopy(model))

    if not classes:
        predicted = np.zeros(len(judged))
        for rows, fitted in models():
            predicted[rows] = fitted.predict(judged.subset(rows).inputs)
        return CrossValidation(RegressionEvaluation(judged, predicted), folds)
    _check_training_parts(truth, folds, classes)
    # A class that a fold's model has never seen keeps these, and is never predicted.
    scores = np.full(truth.shape, np.finfo(np.float32).min, np.float64)
    probabilities = np.zeros(truth.shape)
    for rows, fitted in models():
        # Whether blank samples count was decided above, for all folds alike.
        fitted.labels_blanks_ = True
        found = predict(fitted, judged.subset(rows).inputs)
        cells = np.ix_(rows, [classes.index(name) for name in found.classes])
        scores[cells] = found.scores
        probabilities[cells] = found.probabilities
    predictions = Predictions(classes, scores, probabilities, samples.is_multilabel)
    return CrossValidation(Evaluation(judged, predictions, truth), folds)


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
        what = "distinct samples" if groups is None else "groups"
        remedy = "" if groups is None else ". If the samples are independent, give --group-column none"
        raise ValueError(
            f"--cv must be from 2 to the number of {what}, which is {n_units}; got {n_folds}{remedy}"
        )
    # A sample with several labels is dealt by its rarest.
    strata = np.where(truth, truth.sum(0), np.inf).argmin(1)
    if np.bincount(strata).max() < n_folds:
        raise ValueError(f"no class has as many samples as there are folds, {n_folds}; lower --cv")
    fold_of_row = group_folds(strata, units, n_folds, seed)
    folds = [np.flatnonzero(fold_of_row == number).tolist() for number in range(n_folds)]
    if not all(folds):
        raise ValueError(f"the groups are too few or too unequal to fill {n_folds} folds; lower --cv")
    return folds


def _strata(samples: Samples, n_folds: int) -> NDArray[np.bool_]:
    """Ranges of the targets as classes, so that every fold has low ones and high ones."""
    n_strata = min(_MOST_STRATA, max(1, len(samples) // n_folds))
    ranks = np.argsort(np.array(samples.labels), kind="stable").argsort()
    return np.eye(n_strata, dtype=bool)[ranks * n_strata // len(ranks)]


def _check_training_parts(truth: NDArray[np.bool_], folds: list[list[int]], classes: list[str]) -> None:
    for rows in folds:
        is_learnt = np.delete(truth, rows, axis=0).any(0)
        if is_learnt.all():
            continue
        cause = f"all samples of the class {classes[is_learnt.argmin()]!r} fall in one fold"
        if is_learnt.sum() < 2:
            raise ValueError(
                f"{cause}, which leaves one class to fit on; each needs two groups or distinct samples"
            )
        warnings.warn(f"{cause}, so they count as mistakes, as any unseen class would", stacklevel=3)
