"""All that a classifier says of some samples, from one pass over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lasc_torch.learning.estimator import as_numpy
from lasc_torch.tasks.classify.base import fitted_svm


@dataclass(frozen=True)
class Predictions:
    """A row for each sample, and a column for each class, also where there are only two.

    Attributes:
        classes: The model's labels, in the order of the columns.
        scores: The SVM's, `(samples, classes)`.
        probabilities: `(samples, classes)`, or None from a model that was saved without a calibration.
        is_multilabel: Whether a sample may have any number of the labels, and not exactly one.
    """

    classes: list[Any]
    scores: NDArray[Any]
    probabilities: NDArray[Any] | None
    is_multilabel: bool

    @cached_property
    def chosen(self) -> NDArray[np.bool_]:
        """Whether each sample is given each label, `(samples, classes)`."""
        if self.is_multilabel:
            return self.scores > 0
        return self.scores.argmax(1)[:, None] == np.arange(len(self.classes))

    def label(self, row: int) -> Any:
        """A sample's label, or the list of its labels."""
        return self._at(self.classes, self.chosen[row])

    def probability(self, row: int) -> Any:
        """The probability of a sample's label, or a list with that of each of its labels."""
        assert self.probabilities is not None
        return self._at(self.probabilities[row].tolist(), self.chosen[row])

    def likeliest(self, row: int, count: int) -> list[tuple[Any, float]]:
        """A sample's `count` likeliest labels, each with its probability. Its own label comes first."""
        assert self.probabilities is not None
        # Probabilities that have rounded to 0 or 1 are still told apart by their scores.
        order = np.lexsort((-self.scores[row], -self.probabilities[row], ~self.chosen[row]))
        return [(self.classes[column], float(self.probabilities[row, column])) for column in order[:count]]

    def named(self, marks: NDArray[np.bool_]) -> Any:
        """The label, or the list of labels, that a row of marks `(classes,)` stands for."""
        return self._at(self.classes, marks)

    def means_of(self, groups: Sequence[list[int]]) -> Self:
        """A row for each list of rows, with their mean scores and probabilities."""

        def means(table: NDArray[Any]) -> NDArray[Any]:
            return np.stack([table[rows].mean(0) for rows in groups])

        probabilities = None if self.probabilities is None else means(self.probabilities)
        return replace(self, scores=means(self.scores), probabilities=probabilities)

    def _at(self, values: list[Any], marks: NDArray[np.bool_]) -> Any:
        marked = [values[column] for column in np.flatnonzero(marks)]
        return marked if self.is_multilabel else marked[0]


def predict(model: Any, inputs: Sequence[Any]) -> Predictions:
    """Encode each input once, and keep its scores and probabilities.

    Args:
        model: A fitted `ImageClassifier` or `BagClassifier`.
        inputs: Its images, or its bags.
    """
    svm = fitted_svm(model)
    score_blocks = []
    probability_blocks = []
    for codes in model._codes_to_label(inputs):
        score_blocks.append(as_numpy(svm.decision_function(codes)))
        if svm.is_calibrated:
            probability_blocks.append(as_numpy(svm.predict_proba(codes)))
    scores = np.concatenate(score_blocks)
    if scores.ndim == 1:
        # Two classes share one score, which is the second's.
        scores = np.stack([-scores, scores], axis=1)
    probabilities = np.concatenate(probability_blocks) if svm.is_calibrated else None
    return Predictions(model.classes_.tolist(), scores, probabilities, svm.multilabel_)
