"""Measures of a classifier's predictions."""

from collections.abc import Sequence

import torch
from scipy import stats
from torch import Tensor


def confusion(truth: Tensor, predicted: Tensor, n_classes: int) -> Tensor:
    """Counts by true class (rows) and predicted class (columns), as float64."""
    counts = (truth * n_classes + predicted).bincount(minlength=n_classes**2)
    return counts.view(n_classes, n_classes).double()


def accuracies(counts: Tensor) -> dict[str, float]:
    """The accuracy, mean class accuracy and macro F1 of a confusion matrix.

    Classes that never occur are left out of the means.
    """
    n_right = counts.diagonal()
    n_true = counts.sum(1)
    n_predicted = counts.sum(0)
    return {
        "accuracy": float(n_right.sum() / n_true.sum()),
        "mean_class_accuracy": float((n_right / n_true).nanmean()),
        "macro_f1": float((2 * n_right / (n_true + n_predicted)).nanmean()),
    }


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
