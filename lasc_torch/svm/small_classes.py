"""Where the boundary of a class with few samples belongs.

On long codes an SVM fits a few samples partly by their noise, which new samples of their class do not
share. Those rank above the other classes' and still fall short of the boundary, so the class is never
predicted. Class weights do not mend that, as no training sample is wrong. Held-out scores show the shortfall.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.learning.estimator import as_numpy
from lasc_torch.svm.problems import Problems

_FEW = 20
_LEAST_ODDS_AGAINST = 1.5


def has_small_classes(problems: Problems) -> bool:
    """Whether some class has few samples, and another has clearly more."""
    counts = problems.marks()[as_numpy(problems.weights.any(0))].sum(0)
    return bool(counts.min() < _FEW and counts.max() >= _LEAST_ODDS_AGAINST * counts.min())


def lifts(scores: Tensor, problems: Problems) -> Tensor:
    """What to add to each problem's scores, so that small classes get their due.

    Args:
        scores: From models that had not seen the samples, `(problems, samples)`.
        problems: Their labels and weights.

    Returns:
        `(problems,)`: zero but for classes of fewer than 20 samples that another outnumbers.
    """
    rows, is_positive, weights = map(as_numpy, (scores.double(), problems.signs > 0, problems.weights))
    positives, negatives = weights * is_positive, weights * ~is_positive
    if problems.multilabel or len(rows) == 1:
        sides = zip(rows, positives, negatives, strict=True)
        amounts = [_lift(row, yes, no) - _lift(-row, no, yes) for row, yes, no in sides]
    else:
        largest = positives.sum(1).argmax()
        amounts = [
            _lift(row - rows[largest], own, positives[largest])
            for row, own in zip(rows, positives, strict=True)
        ]
    return torch.tensor(amounts, dtype=scores.dtype, device=scores.device)


def _lift(leads: NDArray[np.float64], own: NDArray[np.float64], rival: NDArray[np.float64]) -> float:
    """What moves Bayes's boundary between the `leads` of a class and of its rival to zero, if upward."""
    n_own, n_rival = np.count_nonzero(own), np.count_nonzero(rival)
    if not 1 < n_own < _FEW or rival.sum() < _LEAST_ODDS_AGAINST * own.sum():
        return 0.0
    high, low = np.average(leads, weights=own), np.average(leads, weights=rival)
    if high <= low:
        return 0.0
    variance = (own @ (leads - high) ** 2 + rival @ (leads - low) ** 2) / (own + rival).sum()
    # So few samples say little of how rare their class is, so both are counted as if they had more.
    share = own.sum() / (own + rival).sum()
    odds = ((1 - share) * (n_own + n_rival) + _FEW) / (share * (n_own + n_rival) + _FEW)
    return max(0.0, float(-(high + low) / 2 - variance / (high - low) * math.log(odds)))
