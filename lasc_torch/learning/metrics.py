"""Measures of a classifier's predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from lasc_torch.learning.estimator import Array, as_numpy


def confusion(truth: Array, predicted: Array, n_classes: int) -> NDArray[np.int64]:
    """Counts by true class (rows) and predicted class (columns), from class numbers `(samples,)`."""
    from sklearn.metrics import confusion_matrix

    return confusion_matrix(as_numpy(truth), as_numpy(predicted), labels=np.arange(n_classes))


def by_class(truth: Array, predicted: Array, n_classes: int) -> dict[str, NDArray[Any]]:
    """Each class's `"recall"`, `"precision"` and `"f1"`, `(classes,)`. A share of nothing is NaN.

    Args:
        truth: Class numbers `(samples,)`, or whether each sample has each label, `(samples, classes)`.
        predicted: The same for the predictions.
        n_classes: How many classes there are.
    """
    from sklearn.metrics import precision_recall_fscore_support

    precision, recall, f1, _ = precision_recall_fscore_support(
        as_numpy(truth), as_numpy(predicted), labels=np.arange(n_classes), average=None, zero_division=np.nan
    )
    return {"recall": recall, "precision": precision, "f1": f1}


def accuracies(truth: Array, predicted: Array, n_classes: int) -> dict[str, float]:
    """The accuracy, and the means of what `by_class` gives, less the classes that never occur."""
    truth, predicted = as_numpy(truth), as_numpy(predicted)
    classes = by_class(truth, predicted, n_classes)
    return {
        "accuracy": float((truth == predicted).reshape(len(truth), -1).all(1).mean()),
        "mean_class_accuracy": float(np.nanmean(classes["recall"])),
        "macro_f1": float(np.nanmean(classes["f1"])),
    }


def auroc(is_positive: Array, scores: Array) -> float:
    """The chance that a positive scores above a negative, with ties as half; NaN unless there are both."""
    from sklearn.metrics import roc_auc_score

    has_both = np.any(is_positive) and not np.all(is_positive)
    return float(roc_auc_score(is_positive, scores)) if has_both else np.nan


def precision_recall(scores: Tensor, relevant: Tensor) -> tuple[Tensor, Tensor]:
    """The precision and the recall after each item of the ranking by `scores`."""
    hits = relevant[scores.argsort(descending=True, stable=True)].double().cumsum(0)
    ranks = torch.arange(1, len(hits) + 1, device=hits.device)
    return hits / ranks, hits / relevant.sum()


def eleven_point_precision(scores: Tensor, relevant: Tensor) -> float:
    """VOC 2007's average precision, or NaN if nothing is relevant."""
    if not relevant.any():
        return float("nan")
    precision, recall = precision_recall(scores, relevant)
    levels = torch.arange(11, dtype=recall.dtype, device=recall.device)[:, None] / 10
    return float(precision.where(recall >= levels, 0).amax(1).mean())


def mean_average_precision(scores: Tensor, relevant: Tensor, counted: Tensor) -> float:
    """The mean over the classes of `(classes, samples)` tensors, on the samples `counted` for each."""
    precisions = [
        eleven_point_precision(class_scores[is_counted], is_relevant[is_counted])
        for class_scores, is_relevant, is_counted in zip(scores, relevant, counted, strict=True)
    ]
    return float(torch.tensor(precisions, dtype=torch.float64, device="cpu").nanmean())


def half_interval(repeats: Sequence[float]) -> float | None:
    """Half the width of their mean's 95% interval, by Student's t. One figure has none."""
    if len(repeats) < 2:
        return None
    return float(stats.t.ppf(0.975, len(repeats) - 1) * stats.sem(repeats))
