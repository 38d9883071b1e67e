"""Ridge regression on codes, with its penalty chosen by the closed form of `ridge_proxy`."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from lasc_torch._support.registration import register
from lasc_torch.learning.estimator import linear_module
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.problems import Problems
from lasc_torch.svm.ridge_proxy import held_out_scores

# In units of the codes' variance.
_RIDGES = (1e-4, 1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_MOST_VALIDATION_ROWS = 1000
_ROWS_IN_FLOAT64 = 4096


@register
@dataclass(frozen=True, eq=False, repr=False)
class RidgeHead:
    """A linear map from codes to one number.

    Attributes:
        coef: The weights, `(features,)`, in float64.
        intercept: It has no penalty.
        alpha: The penalty, as in scikit-learn's `Ridge` for sample weights whose mean is 1.
    """

    coef: Tensor
    intercept: float
    alpha: float

    @classmethod
    def fitted_on(
        cls, codes: Shards, trained: Problems, judged: Problems, groups: Tensor | None, order: Tensor
    ) -> Self:
        """Choose the penalty, and fit.

        Args:
            codes: `(samples, features)`.
            trained: Their targets and weights.
            judged: The same, with the weights that validation is to give them.
            groups: A number for each sample. Those that share one are held out together.
            order: A shuffle of the samples. Of very many, the first are validated on.
        """
        is_judged = torch.zeros_like(order, dtype=torch.bool)
        is_judged[order[judged.weights[0, order] > 0][:_MOST_VALIDATION_ROWS]] = True
        errors, variance = _held_out_errors(
            codes.rows(is_judged), judged.of_samples(is_judged), None if groups is None else groups[is_judged]
        )
        alpha = _RIDGES[int(errors.argmin())] * variance

        is_used = trained.weights[0] > 0
        rows, targets, weights = codes.rows(is_used), trained.signs[0, is_used], trained.weights[0, is_used]
        weights = weights / weights.mean()
        center, level = weights.to(rows) @ rows / len(rows), weights @ targets / len(rows)
        rows = rows.sub_(center).mul_(weights.sqrt()[:, None])
        coef = _solve(rows, (targets - level) * weights.sqrt(), alpha)
        return cls(coef, float(level - coef @ center.double()), alpha)

    def __call__(self, codes: Tensor) -> Tensor:
        """From `(samples, features)` to `(samples,)`, in float64."""
        return codes.double() @ self.coef.to(codes.device) + self.intercept

    def to_module(self) -> nn.Linear:
        """The same map as a frozen float32 layer."""
        return linear_module(self.coef[None], [self.intercept])

    def __repr__(self) -> str:
        return f"RidgeHead({len(self.coef)} features, alpha={self.alpha:.3g})"


def held_out_error(codes: Tensor, problems: Problems, groups: Tensor | None = None) -> float:
    """The share of the targets' variance that is left in held-out samples, at the best penalty."""
    return float(_held_out_errors(codes, problems, groups)[0].min())


def _held_out_errors(codes: Tensor, problems: Problems, groups: Tensor | None) -> tuple[Tensor, float]:
    """That share for each of the ridges, and the codes' variance."""
    shares = problems.weights[0] / problems.weights.sum()
    codes = codes.double() - shares @ codes.double()
    variance = float(shares @ codes.square().sum(1)) or 1.0
    targets = problems.signs - problems.signs @ shares
    centered = replace(problems, signs=targets)
    misses = held_out_scores(codes @ codes.T / variance, centered, groups, _RIDGES)[:, 0] - targets
    return (misses.square() @ shares / (targets.square() @ shares)).nan_to_num(1), variance


def _solve(rows: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """Among the samples or among the features, whichever are fewer."""
    is_wide = rows.shape[1] > len(rows)
    pieces = (rows.T if is_wide else rows).split(_ROWS_IN_FLOAT64)
    system = alpha * torch.eye(min(rows.shape), dtype=torch.float64, device=rows.device)
    for piece in map(Tensor.double, pieces):
        system.addmm_(piece.T, piece)
    if is_wide:
        amounts = torch.linalg.solve(system, targets)
        return torch.cat([piece.double() @ amounts for piece in pieces])
    products = (
        own @ piece.double() for own, piece in zip(targets.split(_ROWS_IN_FLOAT64), pieces, strict=True)
    )
    return torch.linalg.solve(system, sum(products))
