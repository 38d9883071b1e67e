"""Selection by variance."""

from typing import Self

import torch

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning.estimator import Array, Seed, like
from lasc_torch.ops.scatter import column_means, column_variances
from lasc_torch.reduction.base import Selection


class VarianceThreshold(Selection):
    """Keep the features whose variance is above `threshold`, or the `n_features` of most variance.

    Attributes:
        variances_: Each feature's.
        support_: True for the features kept.
    """

    def __init__(
        self,
        threshold: float = 0.0,
        *,
        n_features: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.threshold = threshold
        self.n_features = n_features
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: Array = None) -> Self:
        threshold = checks.between("threshold", self.threshold, 0, torch.inf)
        rows = self._matrix(X, fitting=True, least_rows=2)
        variances = column_variances(rows, column_means(rows))
        support = variances > threshold
        if self.n_features is not None:
            if threshold:
                raise ValueError("give threshold or n_features, not both")
            count = checks.integer("n_features", self.n_features, 1, rows.shape[1])
            support = variances.argsort(descending=True, stable=True).argsort() < count
        if not support.any():
            raise ValueError(
                f"no feature's variance is above {threshold:g}: the largest is {variances.max():g}; "
                "lower threshold"
            )
        self.variances_, self.support_ = like(variances, X), like(support, X)
        return self
