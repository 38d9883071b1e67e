"""Selection by variance."""

from typing import Self

import torch

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh
from lasc_torch.ops.scatter import column_means, column_variances
from lasc_torch.reduction.base import Selection


class VarianceThreshold(Selection):
    """Keep the features whose variance is above a threshold, or a number of those that vary most.

    Args:
        threshold: The default drops only constant features.
        n_features: How many to keep, in place of a threshold.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Not used, as nothing here is random.

    Attributes:
        variances_: The variance of each feature, `(features,)`.
        support_: True for the features kept, `(features,)`.

    Example:
        >>> VarianceThreshold().fit_transform([[1.0, 7.0], [2.0, 7.0]]).tolist()
        [[1.0], [2.0]]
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

    @fits_afresh
    def fit(self, X: Array, y: Array = None) -> Self:
        """Choose the features.

        Args:
            X: `(samples, features)`.
            y: Not used.

        Returns:
            This estimator.
        """
        threshold = checks.between("threshold", self.threshold, 0, torch.inf)
        if threshold and self.n_features is not None:
            raise ValueError("give threshold or n_features, not both")
        rows = self._matrix(X, fitting=True, least_rows=2)
        variances = column_variances(rows, column_means(rows))
        if self.n_features is None:
            support = variances > threshold
        else:
            ranks = variances.argsort(descending=True, stable=True).argsort()
            support = ranks < checks.integer("n_features", self.n_features, 1, rows.shape[1])
        if not support.any():
            raise ValueError(
                f"no feature's variance is above {threshold:g}: the largest is {variances.max():g}; "
                "lower threshold"
            )
        self.variances_ = as_kind_of(variances, X)
        self.support_ = as_kind_of(support, X)
        return self
