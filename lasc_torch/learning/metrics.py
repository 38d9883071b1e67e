"""Measures of a classifier's predictions."""

import torch
from torch import Tensor


def confusion(truth: Tensor, predicted: Tensor, n_classes: int) -> Tensor:
    """Counts by true class (rows) and predicted class (columns), as float64."""
    counts = (truth * n_classes + predicted).bincount(minlength=n_classes**2)
    return counts.view(n_classes, n_classes).double()


def accuracies(counts: Tensor) -> dict[str, float]:
    """From a confusion matrix. Classes that never occur are left out of the means."""
    right, actual, called = counts.diagonal(), counts.sum(1), counts.sum(0)
    return {
        "accuracy": float(right.sum() / actual.sum()),
        "mean_class_accuracy": float((right / actual).nanmean()),
        "macro_f1": float((2 * right / (actual + called)).nanmean()),
    }


def precision_recall(scores: Tensor, relevant: Tensor) -> tuple[Tensor, Tensor]:
    """After each item of the ranking by `scores`."""
    hits = relevant[scores.argsort(descending=True, stable=True)].double().cumsum(0)
    return hits / torch.arange(1, len(hits) + 1, device=hits.device), hits / relevant.sum()


def eleven_point_precision(scores: Tensor, relevant: Tensor) -> float:
    """VOC 2007's average precision; NaN if nothing is relevant."""
    if not relevant.any():
        return float("nan")
    precision, recall = precision_recall(scores, relevant)
    levels = torch.arange(11, dtype=recall.dtype, device=recall.device)[:, None] / 10
    return float((precision * (recall >= levels)).amax(1).mean())


def mean_average_precision(scores: Tensor, relevant: Tensor, counted: Tensor) -> float:
    """Over the classes of `(classes, samples)` tensors, on the samples `counted` for each."""
    each = [eleven_point_precision(s[c], r[c]) for s, r, c in zip(scores, relevant, counted, strict=True)]
    return float(torch.tensor(each, dtype=torch.float64).nanmean())
