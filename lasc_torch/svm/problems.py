"""From labels to binary problems, one against all, and from their scores back to classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.learning import metrics
from lasc_torch.learning.estimator import Array, as_numpy, as_tensor, class_numbers
from lasc_torch.learning.labels import classes_of, is_multilabel, label_matrix

ClassWeight = Mapping[Any, float] | str | None


def one_against_all(classes: Tensor, n_classes: int) -> Tensor:
    """Signs, `(problems, samples)`. Two classes make one problem, in which the second is positive."""
    first_positive = 1 if n_classes == 2 else 0
    positives = torch.arange(first_positive, n_classes, device=classes.device)
    return torch.where(classes == positives[:, None], 1.0, -1.0)


def winning_classes(scores: Tensor) -> Tensor:
    """From scores `(..., problems, samples)` to class numbers `(..., samples)`."""
    if scores.shape[-2] == 1:
        return (scores[..., 0, :] > 0).long()
    return scores.argmax(-2)


@dataclass
class Problems:
    """The binary problems that one set of labels poses.

    Attributes:
        classes: The sorted labels, or for a matrix of labels its columns' numbers.
        multilabel: Whether a sample may have several labels.
        class_numbers: Each sample's class, or of several its first, `(samples,)`.
        signs: +1 for a problem's positives and -1 for the others, `(problems, samples)`.
        weights: What multiplies C, `(problems, samples)`.
    """

    classes: NDArray[Any]
    multilabel: bool
    class_numbers: Tensor
    signs: Tensor
    weights: Tensor

    def of_samples(self, rows: Tensor) -> "Problems":
        """The same problems on only these samples."""
        return replace(
            self,
            class_numbers=self.class_numbers[rows],
            signs=self.signs[:, rows],
            weights=self.weights[:, rows],
        )

    def counting(self, is_counted: Tensor) -> "Problems":
        """The same problems, in which all other samples weigh nothing."""
        return replace(self, weights=self.weights * is_counted.to(self.weights.device))

    def marks(self) -> NDArray[np.bool_]:
        """Whether each sample has each label, `(samples, classes)`."""
        signs = self.signs if len(self.signs) > 1 else torch.cat([-self.signs, self.signs])
        return as_numpy(signs.T > 0)

    def log_odds(self) -> Tensor:
        """Of each problem's positives against its negatives, by weight, `(problems,)`."""
        positives = self.weights.where(self.signs > 0, 0).sum(1)
        return (positives / self.weights.sum(1)).logit()

    def quality(self, scores: Tensor) -> float:
        """The mean class accuracy of `(problems, samples)` scores, or with several labels their mAP."""
        if self.multilabel:
            return metrics.mean_average_precision(scores, self.signs > 0, self.weights > 0)
        counted = self.weights.any(0)
        predicted = winning_classes(scores)
        figures = metrics.accuracies(self.class_numbers[counted], predicted[counted], len(self.classes))
        return figures["mean_class_accuracy"]


def pose_problems(
    labels: NDArray[Any], sample_weight: Array, class_weight: ClassWeight, device: torch.device
) -> Problems:
    """The problems of checked labels, with weights that mean what they do in `LinearSVM`."""
    multilabel = is_multilabel(labels)
    if multilabel:
        classes = classes_of(labels)
        signs = as_tensor(np.where(label_matrix(labels, classes).T, 1.0, -1.0), device)
        numbers = signs.argmax(0)
    else:
        classes, numbers = class_numbers(labels, device)
        signs = one_against_all(numbers, len(classes))
    weights = _sample_weights(sample_weight, signs, multilabel)
    if isinstance(class_weight, Mapping):
        weights = weights * _named_factors(class_weight, classes, signs)
    elif class_weight == "balanced":
        weights = (weights * _balancing_factors(weights, signs, multilabel)).nan_to_num(0)
    return Problems(classes, multilabel, numbers, signs, weights)


def pose_regression(targets: NDArray[np.float64], sample_weight: Array, device: torch.device) -> Problems:
    """One problem, with no classes, which has the checked targets in place of signs."""
    values = as_tensor(targets, device)[None]
    weights = _sample_weights(sample_weight, values, False)
    return Problems(np.zeros(1), False, torch.zeros_like(values[0], dtype=torch.int64), values, weights)


def _sample_weights(sample_weight: Array, signs: Tensor, multilabel: bool) -> Tensor:
    n_problems, n_samples = signs.shape
    if sample_weight is None:
        return signs.new_ones(n_samples, dtype=torch.float64).expand(signs.shape)
    weights = np.asarray(as_numpy(sample_weight), float)
    is_for_each_label = multilabel and weights.shape == (n_samples, n_problems)
    if weights.shape != (n_samples,) and not is_for_each_label:
        raise ValueError(f"sample_weight has shape {weights.shape}; give one for each sample")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample weights must be finite, not negative, and not all zero")
    return as_tensor(weights.T, signs.device).expand(signs.shape)


def _named_factors(class_weight: Mapping[Any, float], classes: NDArray[Any], signs: Tensor) -> Tensor:
    names = classes.tolist()
    unknown = [name for name in class_weight if name not in names]
    if unknown:
        raise ValueError(f"class_weight names {unknown}, which are not among the labels")
    given = [checks.between("a class weight", class_weight.get(name, 1), 0, 1e30) for name in names]
    factors = torch.tensor(given, dtype=torch.float64, device=signs.device)
    if len(signs) == 1:
        return torch.where(signs > 0, factors[1], factors[0])
    # As in liblinear, a class's factor counts only in its own problem.
    return torch.where(signs > 0, factors[:, None], 1.0)


def _balancing_factors(weights: Tensor, signs: Tensor, multilabel: bool) -> Tensor:
    is_positive = signs > 0
    total = weights.sum(1, keepdim=True)
    of_positives = weights.where(is_positive, 0).sum(1, keepdim=True)
    of_negatives = weights.where(~is_positive, 0).sum(1, keepdim=True)
    if multilabel or len(signs) == 1:
        return total / 2 / torch.where(is_positive, of_positives, of_negatives)
    return torch.where(is_positive, total / len(signs) / of_positives, 1.0)
