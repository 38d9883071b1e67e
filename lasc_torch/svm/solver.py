"""Many binary SVMs on the same samples at once, by semi-smooth Newton steps with conjugate gradients.

Each minimises `|w|^2 / 2 + sum(cost * loss(1 - sign * score))`. For both losses the multiplier of a
sample is `clamp(anchor + slope * (1 - sign * score), 0, cap)`. The squared hinge has no anchor and
no cap. The hinge is reached by moving the anchor to the multipliers again and again, which is the
augmented Lagrangian method. The multipliers are dual feasible, so the duality gap that stops a
problem is a proven bound on its error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.svm.spaces import Space

_BATCH_FLOATS = 2**24
_MOST_CG_STEPS = 200
_CG_REDUCTION = 0.25
_MOST_LINE_STEPS = 30
_STEEPEST_SLOPE = 1e4


class Solution(NamedTuple):
    coordinates: Tensor
    scores: Tensor
    gaps: Tensor
    """Each problem's duality gap, as a share of its objective."""
    n_iter: int


@dataclass
class _Loss:
    signs: Tensor
    costs: Tensor
    slopes: Tensor
    anchors: Tensor | None
    """None for the squared hinge."""

    def multipliers(self, slack: Tensor) -> Tensor:
        if self.anchors is None:
            return (self.slopes * slack).clamp_(min=0)
        return torch.addcmul(self.anchors, self.slopes, slack).clamp_(min=0).clamp_(max=self.costs)

    def curvature(self, multipliers: Tensor) -> Tensor:
        free = multipliers.sign()
        return free.mul_(self.slopes if self.anchors is None else self.slopes * (multipliers < self.costs))

    def select(self, problems: Tensor) -> "_Loss":
        anchors = self.anchors if self.anchors is None else self.anchors[problems]
        return _Loss(self.signs[problems], self.costs[problems], self.slopes[problems], anchors)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b > 0, a / b, 0)


def _newton_step(space: Space, gradient: Tensor, curvature: Tensor) -> Tensor:
    """Roughly solve `(I + X^T diag(curvature) X) step = -gradient`."""
    step, residual, direction = torch.zeros_like(gradient), -gradient, -gradient
    size = space.dot(residual, residual)
    # On a tiny problem an exact step costs nothing, and keeps rounding out of the path taken.
    tiny = gradient.shape[1] <= 256 and gradient.dtype == torch.float64
    goal, negligible = (1e-14 if tiny else _CG_REDUCTION**2) * size, 1e-16 * size
    for _ in range(_MOST_CG_STEPS):
        bent = space.combination(curvature * direction[:, space.n_coordinates :]).add_(direction)
        length = _ratio(size, space.dot(direction, bent)) * (size > negligible)
        step.addcmul_(length, direction)
        residual.addcmul_(length, bent, value=-1)
        before, size = size, space.dot(residual, residual)
        # Waiting for the slowest few would cost every problem a product.
        if (size <= goal).float().mean() >= 0.7:
            break
        direction.mul_(_ratio(size, before)).add_(residual)
    return step


def _step_length(space: Space, loss: _Loss, w: Tensor, step: Tensor, slack: Tensor) -> Tensor:
    """The minimum along `step`, by Newton's method within a shrinking bracket."""
    gain = loss.signs * step[:, space.n_coordinates :]
    along, size = space.dot(w, step), space.dot(step, step)
    length, low, high = (torch.full_like(size, start) for start in (1, 0, torch.inf))
    for _ in range(_MOST_LINE_STEPS):
        multipliers = loss.multipliers(torch.addcmul(slack, length, gain, value=-1))
        bend = size + loss.curvature(multipliers).mul_(gain).mul_(gain).sum(1, keepdim=True)
        slope = along + length * size - multipliers.mul_(gain).sum(1, keepdim=True)
        low, high = torch.where(slope < 0, length, low), torch.where(slope > 0, length, high)
        guess = length - _ratio(slope, bend)
        close = (guess - length).abs() <= 1e-2 * length
        length = torch.where(close | ((low < guess) & (guess < high)), guess, (low + high) / 2)
        if close.all():
            break
    return length


def _solve_batch(
    space: Space, signs: Tensor, costs: Tensor, start: Tensor, hinge: bool, tol: float, max_iter: int
) -> Solution:
    loss = _Loss(signs, costs, 2 * costs, torch.zeros_like(costs) if hinge else None)
    split, w = space.n_coordinates, space.vectors(start)
    finished, gaps = torch.empty_like(w), w.new_empty(len(w))
    active = torch.arange(len(w), device=w.device)
    for n_iter in range(max_iter + 1):
        slack = 1 - loss.signs * w[:, split:]
        multipliers = loss.multipliers(slack)
        gradient = w - space.combination(loss.signs * multipliers)
        misfit = space.dot(gradient, gradient).abs() / 2
        earned = (multipliers * slack).sum(1, keepdim=True)
        penalty = (loss.costs * slack.clamp(min=0)).sum(1, keepdim=True) if hinge else earned / 2
        lag = penalty - earned if hinge else torch.zeros_like(misfit)
        gap = _ratio(misfit + lag, space.dot(w, w) / 2 + penalty)[:, 0]
        finished[active], gaps[active] = w, gap
        going = (gap > tol).nonzero()[:, 0]
        if len(going) == 0 or n_iter == max_iter:
            break
        if hinge and (ripe := misfit < lag).any():
            loss.anchors = torch.where(ripe, multipliers, loss.anchors)  # type: ignore[arg-type]
            loss.slopes = torch.minimum(loss.slopes * (1 + ripe), _STEEPEST_SLOPE * loss.costs)
            multipliers = loss.multipliers(slack)
            gradient = w - space.combination(loss.signs * multipliers)
        if len(going) < len(active):
            active, w, gradient, slack, multipliers = (
                t[going] for t in (active, w, gradient, slack, multipliers)
            )
            space, loss = space.select(going), loss.select(going)
        step = _newton_step(space, gradient, loss.curvature(multipliers))
        w.addcmul_(_step_length(space, loss, w, step, slack), step)
        if n_iter % 8 == 7:
            # Rounding lets the scores drift from their coordinates.
            w = space.vectors(w[:, :split])
    return Solution(finished[:, :split], finished[:, split:], gaps, n_iter)


def solve(
    space: Space,
    signs: Tensor,
    costs: Tensor,
    start: Tensor | None = None,
    *,
    hinge: bool = False,
    tol: float,
    max_iter: int,
) -> Solution:
    """Solve a problem for each row of `signs` (+1 or -1) and `costs`, both `(problems, samples)`."""
    if start is None:
        start = signs.new_zeros(len(signs), space.n_coordinates)
    step = max(1, _BATCH_FLOATS // (space.n_coordinates + signs.shape[1]))
    parts = []
    for some in (slice(i, i + step) for i in range(0, len(signs), step)):
        signed, paid, first = (t[some].to(space.dtype) for t in (signs, costs, start))
        parts.append(_solve_batch(space.select(some), signed, paid, first, hinge, tol, max_iter))
    coordinates, scores, gaps, n_iters = zip(*parts, strict=True)
    return Solution(torch.cat(coordinates), torch.cat(scores), torch.cat(gaps), max(n_iters))
