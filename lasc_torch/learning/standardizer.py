"""Putting the columns of instances on one scale."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lasc_torch._support.registration import register
from lasc_torch.ops.scatter import column_means, column_variances

_TRIMMED_SHARE = 1e-3


@register
@dataclass(frozen=True, eq=False, repr=False)
class Standardizer:
    """Maps each column to `asinh((x - mean) / deviation)`.

    That is the z-score near the mean and its logarithm far from it. A column that is nearly always
    zero has z-scores of 30 and more, and would otherwise decide every distance that it takes part in.

    Attributes:
        means: Each column's mean, `(D,)`.
        inverse_deviations: One over each column's deviation, and 0 for a constant column, `(D,)`.

    Example:
        >>> instances = torch.tensor([[100.0, 7.0], [300.0, 7.0]])
        >>> Standardizer.fitted_on(instances)(instances).sinh()
        tensor([[-1.,  0.],
                [ 1.,  0.]])
    """

    means: Tensor
    inverse_deviations: Tensor

    @classmethod
    def fitted_on(cls, instances: Tensor) -> Self:
        """Measure `(N, D)` instances. A few wild cells do not set their column's scale."""
        n_trimmed = 1 + int(_TRIMMED_SHARE * len(instances))
        n_extremes = min(n_trimmed + 1, len(instances))
        low = instances.topk(n_extremes, dim=0, largest=False).values[-1]
        high = instances.topk(n_extremes, dim=0).values[-1]
        # Where the rare values are all that a column has, they are kept.
        has_others = low < high
        trimmed = instances.clamp(low.where(has_others, -torch.inf), high.where(has_others, torch.inf))
        means = column_means(trimmed)
        variances = column_variances(trimmed, means)
        return cls(means.float(), variances.rsqrt().where(variances > 0, 0).float())

    def to(self, device: torch.device) -> Self:
        """The same map, for instances on `device`."""
        return type(self)(self.means.to(device), self.inverse_deviations.to(device))

    def __call__(self, instances: Tensor) -> Tensor:
        """Standardise `(N, D)` instances into a new tensor."""
        return (instances - self.means).mul_(self.inverse_deviations).asinh_()

    def __repr__(self) -> str:
        return f"Standardizer({len(self.means)} columns)"
