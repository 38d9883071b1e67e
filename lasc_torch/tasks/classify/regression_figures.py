"""How a regressor's predictions compare with the true numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import r2_score

from lasc_torch.data.samples import Samples


@dataclass(frozen=True)
class RegressionEvaluation:
    """Predictions `(samples,)` beside the samples' targets, and the figures that follow from them."""

    samples: Samples
    predicted: NDArray[np.float64]

    @cached_property
    def truth(self) -> NDArray[np.float64]:
        """`(samples,)`."""
        return np.array(self.samples.labels)

    def summary(self) -> dict[str, Any]:
        """The figures by bag and, from each group's mean target and mean prediction, by group."""
        figures = _figures(self.truth, self.predicted) | {self.samples.noun: len(self.samples)}
        groups = self.samples.rows_by_group()
        if not groups:
            return figures
        truth, predicted = np.array(
            [(self.truth[rows].mean(), self.predicted[rows].mean()) for rows in groups]
        ).T
        by_group = {f"group_{name}": value for name, value in _figures(truth, predicted).items()}
        return figures | {"groups": len(groups)} | by_group

    def score(self, rows: list[int]) -> float:
        """R squared on these samples."""
        return _figures(self.truth[rows], self.predicted[rows])["r2"]

    def worst_first(self) -> list[int]:
        """All rows, by the size of their errors."""
        return np.argsort(-np.abs(self.predicted - self.truth), kind="stable").tolist()

    def outcome(self, row: int) -> dict[str, Any]:
        """One sample's name, target and prediction."""
        name = {self.samples.name_column: self.samples.names[row]}
        return name | {"truth": float(self.truth[row]), "prediction": float(self.predicted[row])}


def _figures(truth: NDArray[np.float64], predicted: NDArray[np.float64]) -> dict[str, float]:
    """What needs a spread is NaN without one."""
    both_vary = np.ptp(truth) > 0 and np.ptp(predicted) > 0
    return {
        "r2": float(r2_score(truth, predicted)) if np.ptp(truth) > 0 else np.nan,
        "mean_absolute_error": float(np.abs(predicted - truth).mean()),
        "pearson": float(np.corrcoef(truth, predicted)[0, 1]) if both_vary else np.nan,
        "spearman": float(stats.spearmanr(truth, predicted).statistic) if both_vary else np.nan,
    }
