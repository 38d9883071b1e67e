"""How a classifier's predictions compare with the true labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.samples import Samples
from lasc_torch.learning import metrics
from lasc_torch.tasks.classify.base import fitted_svm
from lasc_torch.tasks.classify.predictions import Predictions, predict

_CONFIDENCE_LEVEL = 0.95
_BY_GROUP = ("accuracy", "interval_95", "mean_class_accuracy", "auroc")


@dataclass(frozen=True)
class Evaluation:
    """Predictions beside the truth, and the figures that follow from them.

    A sample with several labels is right only if all of its labels, and no others, are predicted.

    Attributes:
        samples: What was classified.
        predictions: What the model said.
        truth: Whether each sample has each of the model's labels, `(samples, classes)`.
    """

    samples: Samples
    predictions: Predictions
    truth: NDArray[np.bool_]

    @cached_property
    def is_right(self) -> NDArray[np.bool_]:
        """`(samples,)`."""
        return np.asarray((self.predictions.chosen == self.truth).all(1))

    def summary(self) -> dict[str, Any]:
        """The figures for the whole set. A class that never occurs is left out of the means."""
        figures: dict[str, Any] = {
            **metrics.accuracies(self.truth, self.predictions.chosen, self.truth.shape[1]),
            self.samples.noun: len(self.samples),
            "interval_95": accuracy_interval(self.is_right, self.samples.groups),
        }
        probabilities = self.predictions.probabilities
        if self.predictions.is_multilabel:
            figures["mean_average_precision"] = self._mean_average_precision()
        elif probabilities is not None:
            figures["calibration_error"] = expected_calibration_error(probabilities, self.truth.argmax(1))
        return figures | {"auroc": self._auroc()} | self._figures_by_group()

    def score(self, rows: list[int]) -> float:
        """The accuracy on these samples."""
        return float(self.is_right[rows].mean())

    def by_class(self) -> list[dict[str, Any]]:
        """Each class's count, recall, precision and F1. A share of nothing is NaN."""
        figures = metrics.by_class(self.truth, self.predictions.chosen, self.truth.shape[1])
        return [
            {"class": name, self.samples.noun: int(self.truth[:, column].sum())}
            | {key: float(values[column]) for key, values in figures.items()}
            for column, name in enumerate(self.predictions.classes)
        ]

    def confusion_matrix(self) -> NDArray[np.int64] | None:
        """Counts by true class (rows) and predicted class (columns). Several labels a sample give none."""
        if self.predictions.is_multilabel:
            return None
        return metrics.confusion(self.truth.argmax(1), self.predictions.chosen.argmax(1), self.truth.shape[1])

    def mistakes(self) -> list[int]:
        """The rows that are wrong, the most confident first."""
        predictions = self.predictions
        confidence = predictions.scores if predictions.probabilities is None else predictions.probabilities
        if predictions.is_multilabel:
            # A label is as surely withheld as another is given, at the same distance from the threshold.
            threshold = 0.0 if predictions.probabilities is None else 0.5
            confidence = np.abs(confidence - threshold)
        most_confident = confidence.max(1, where=predictions.chosen != self.truth, initial=-np.inf)
        order = np.argsort(-most_confident, kind="stable")
        return order[~self.is_right[order]].tolist()

    def outcome(self, row: int) -> dict[str, Any]:
        """One sample's name, true label and predicted label, with its probability if the model has any."""
        outcome = {
            self.samples.name_column: self.samples.names[row],
            "truth": self.predictions.named(self.truth[row]),
            "label": self.predictions.label(row),
        }
        if self.predictions.probabilities is not None:
            outcome["probability"] = self.predictions.probability(row)
        return outcome

    def _auroc(self) -> float:
        """The mean of each class's against the rest, over those that some samples have and some lack."""
        found = self.predictions
        # Among three classes or more, only the probabilities weigh a score against its rivals.
        has_rivals = len(found.classes) > 2 and not found.is_multilabel
        ranking = found.probabilities if has_rivals and found.probabilities is not None else found.scores
        areas = np.array(list(map(metrics.auroc, self.truth.T, ranking.T)))
        return np.nan if np.isnan(areas).all() else float(np.nanmean(areas))

    def _figures_by_group(self) -> dict[str, Any]:
        """A group's answer is that of its mean scores. One whose labels differ is only counted."""
        groups = self.samples.rows_by_group()
        alike = [rows for rows in groups if (self.truth[rows] == self.truth[rows[0]]).all()]
        counts = {"groups": len(alike), "mixed_groups": len(groups) - len(alike)} if groups else {}
        if not alike:
            return counts
        firsts = [rows[0] for rows in alike]
        samples = replace(self.samples.subset(firsts), groups=None)
        figures = Evaluation(samples, self.predictions.means_of(alike), self.truth[firsts]).summary()
        return counts | {f"group_{name}": figures[name] for name in _BY_GROUP}

    def _mean_average_precision(self) -> float:
        from sklearn.metrics import average_precision_score

        occurring = np.flatnonzero(self.truth.any(0))
        scores = self.predictions.scores
        return float(np.mean([average_precision_score(self.truth[:, i], scores[:, i]) for i in occurring]))


def evaluate(model: Any, samples: Samples) -> Evaluation:
    """Classify labelled samples, after checking that the model could get their labels right.

    Args:
        model: A fitted `ImageClassifier` or `BagClassifier`.
        samples: With labels.
    """
    is_multilabel = fitted_svm(model).multilabel_
    if is_multilabel and not samples.tables:
        raise ValueError(
            "this model gives several labels a sample, which class folders cannot judge; "
            "give a table of paths and labels"
        )
    truth = label_marks(samples, model.classes_.tolist())
    if not is_multilabel and (truth.sum(1) != 1).any():
        row = np.flatnonzero(truth.sum(1) != 1)[0]
        raise ValueError(
            f"{samples.names[row]} has {truth[row].sum()} labels, and this model gives exactly one; "
            "give each row one label, or fit a model on such a table"
        )
    return Evaluation(samples, predict(model, samples.inputs), truth)


def label_marks(samples: Samples, classes: Sequence[Any]) -> NDArray[np.bool_]:
    """Whether each sample has each label, `(samples, classes)`. A label outside `classes` is refused."""
    # Folders and tables give text, whatever the labels were when the model was fitted.
    columns = {str(name): column for column, name in enumerate(classes)}
    by_number = {_without_zero_fraction(name): column for name, column in columns.items()}
    marks = np.zeros((len(samples), len(classes)), bool)
    for row, labels in enumerate(samples.label_lists()):
        for label in labels:
            column = columns.get(label, by_number.get(_without_zero_fraction(label)))
            if column is None:
                raise ValueError(f"the model knows no class {label!r}; its classes are {', '.join(columns)}")
            marks[row, column] = True
    return marks


def _without_zero_fraction(label: str) -> str:
    return re.sub(r"^(-?\d+)\.0*$", r"\1", str(label))


def accuracy_interval(is_right: NDArray[np.bool_], groups: Sequence[str] | None = None) -> list[float]:
    """Wilson's 95% interval for the accuracy on new samples of the same kind.

    Args:
        is_right: `(samples,)`.
        groups: Each sample's group. Samples that are right or wrong together count for fewer.

    Returns:
        The lower and the upper end.

    Example:
        >>> [round(end, 3) for end in accuracy_interval(np.arange(100) < 90)]
        [0.826, 0.945]
    """
    accuracy = float(is_right.mean())
    n = len(is_right) if groups is None else _effective_size(is_right, groups)
    z = NormalDist().inv_cdf((1 + _CONFIDENCE_LEVEL) / 2)
    centre = (n * accuracy + z**2 / 2) / (n + z**2)
    radius = z * math.sqrt(n * accuracy * (1 - accuracy) + z**2 / 4) / (n + z**2)
    return [max(0.0, centre - radius), min(1.0, centre + radius)]


def _effective_size(is_right: NDArray[np.bool_], groups: Sequence[str]) -> float:
    """How many independent samples would give an accuracy that varies as much as these groups' does."""
    _, group_numbers = np.unique(groups, return_inverse=True)
    accuracy = is_right.mean()
    excess_by_group = np.bincount(group_numbers, is_right - accuracy)
    n_groups = len(excess_by_group)
    if n_groups == 1 or accuracy in (0, 1):
        # Nothing shows how alike a group's samples are, so each group counts once.
        return n_groups
    variance = np.square(excess_by_group).sum() / len(is_right) ** 2 * n_groups / (n_groups - 1)
    independent_variance = accuracy * (1 - accuracy) / len(is_right)
    return float(len(is_right) / max(1.0, variance / independent_variance))


def expected_calibration_error(probabilities: NDArray[Any], truth: NDArray[Any], n_bins: int = 15) -> float:
    """How far the predicted label's probability is from how often that label is right, on average.

    Samples are put in bins of equal width by that probability, and each bin counts by its size.

    Args:
        probabilities: `(samples, classes)`.
        truth: The column of each sample's true class, `(samples,)`.
        n_bins: How many bins cover 0 to 1.

    Example:
        >>> nine_in_ten = np.array([[0.9, 0.1]] * 4)
        >>> round(expected_calibration_error(nine_in_ten, np.array([0, 0, 0, 1])), 2)
        0.15
    """
    confidence = probabilities.max(1).astype(np.float64)
    is_right = probabilities.argmax(1) == truth
    gap_by_bin, _ = np.histogram(confidence, n_bins, range=(0, 1), weights=confidence - is_right)
    return float(np.abs(gap_by_bin).sum() / len(truth))
