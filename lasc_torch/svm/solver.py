"""Many binary SVMs on the same samples at once, by semi-smooth Newton steps.

Each minimises `|w|^2 / 2 + sum(cost * loss(slack))`, with `slack = 1 - sign * score`. For both losses
the Lagrange multiplier of a sample is a clamped line in its slack:

    squared hinge    max(2 * cost * slack, 0)
    hinge            clamp(anchor + slope * slack, 0, cost)

The hinge is reached by moving the anchors to the multipliers again and again, which is the augmented
Lagrangian method. The multipliers are dual feasible, so the duality gap that stops a problem is a
proven bound on its error. It has two parts: the *Newton gap*, which Newton's steps close, and for the
hinge the *multiplier gap*, which moving the anchors closes.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.svm.spaces import Space, ratio

_BATCH_FLOATS = 2**24
_MOST_LINE_STEPS = 30
_LINE_TOL = 1e-2
_STEEPEST_SLOPE = 1e4
_STEPS_BETWEEN_RESCORING = 8
_MOST_DIRECT_STIFFNESS = 1e3
_EASY_STIFFNESS = 3.0
_EASIER_TOL = 1e-2


class Solution(NamedTuple):
    """What `solve` found.

    Attributes:
        coordinates: The weight vectors in the space, `(problems, n_coordinates)`.
        scores: Their scores on every sample, `(problems, samples)`.
        gaps: Each problem's duality gap, as a share of its objective.
        n_iter: The Newton steps that the slowest problem took.
    """

    coordinates: Tensor
    scores: Tensor
    gaps: Tensor
    n_iter: int


@dataclass
class _SquaredHinge:
    signs: Tensor
    slopes: Tensor

    def multipliers(self, slack: Tensor) -> Tensor:
        return (self.slopes * slack).clamp_(min=0)

    def curvature(self, multipliers: Tensor) -> Tensor:
        """The multipliers' derivative in the slack."""
        return multipliers.sign().mul_(self.slopes)

    def value_and_multiplier_gap(self, slack: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        value = _row_sums(multipliers * slack) / 2
        return value, torch.zeros_like(value)

    def select(self, problems: Tensor) -> "_SquaredHinge":
        return _SquaredHinge(self.signs[problems], self.slopes[problems])


@dataclass
class _Hinge:
    signs: Tensor
    slopes: Tensor
    costs: Tensor
    anchors: Tensor

    def multipliers(self, slack: Tensor) -> Tensor:
        return torch.addcmul(self.anchors, self.slopes, slack).clamp_(min=0).clamp_(max=self.costs)

    def curvature(self, multipliers: Tensor) -> Tensor:
        return multipliers.sign().mul_(self.slopes).masked_fill_(multipliers >= self.costs, 0)

    def value_and_multiplier_gap(self, slack: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        value = _row_sums(self.costs * slack.clamp(min=0))
        return value, value - _row_sums(multipliers * slack)

    def select(self, problems: Tensor) -> "_Hinge":
        parts = (self.signs, self.slopes, self.costs, self.anchors)
        return _Hinge(*(part[problems] for part in parts))

    def move_anchors(self, problems: Tensor, multipliers: Tensor) -> None:
        """Start the next subproblem, with twice the slope, wherever `problems` is true."""
        self.anchors = torch.where(problems, multipliers, self.anchors)
        steeper = torch.minimum(2 * self.slopes, _STEEPEST_SLOPE * self.costs)
        self.slopes = torch.where(problems, steeper, self.slopes)


_Loss = _SquaredHinge | _Hinge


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
    """Solve a problem for each row of `signs`.

    Args:
        space: Holds the samples.
        signs: +1 or -1, `(problems, samples)`.
        costs: C times each sample's weight, `(problems, samples)`.
        start: The coordinates to start from, `(problems, n_coordinates)`; zero by default.
        hinge: Whether the loss is the hinge, and not its square.
        tol: A problem is done once its duality gap is this share of its objective.
        max_iter: The most Newton steps.

    Returns:
        The solutions, in the order of the problems.
    """
    n_iter = 0
    if start is None:
        start = signs.new_zeros(len(signs), space.n_coordinates)
        for share in _easier_shares(space, costs):
            easier = _solve_from(start, space, signs, share * costs, hinge, _EASIER_TOL, max_iter - n_iter)
            start = easier.coordinates
            n_iter += easier.n_iter
    solution = _solve_from(start, space, signs, costs, hinge, tol, max_iter - n_iter)
    return solution._replace(n_iter=n_iter + solution.n_iter)


def _easier_shares(space: Space, costs: Tensor) -> list[float]:
    """Rising shares of the costs to solve for first, each as the start for the next.

    Where C is large for the samples' length, as with raw pixel values, rough Newton steps from zero
    throw samples in and out of the margin without end. From the solution at a tenth of C they do not.
    """
    stiffness = space.longest * float(costs.mean())
    if not _MOST_DIRECT_STIFFNESS < stiffness < math.inf:
        return []
    n_stages = int(math.log10(stiffness / _EASY_STIFFNESS))
    return [10.0**-power for power in range(n_stages, 0, -1)]


def _solve_from(
    start: Tensor, space: Space, signs: Tensor, costs: Tensor, hinge: bool, tol: float, max_iter: int
) -> Solution:
    n_problems, n_samples = signs.shape
    batch_size = max(1, _BATCH_FLOATS // (space.n_coordinates + n_samples))
    solutions = []
    for first in range(0, n_problems, batch_size):
        batch = slice(first, first + batch_size)
        loss = _loss(space, signs[batch].to(space.dtype), costs[batch].to(space.dtype), hinge)
        solutions.append(_solve_batch(space.select(batch), loss, start[batch].to(space.dtype), tol, max_iter))
    coordinates, scores, gaps, n_iters = zip(*solutions, strict=True)
    return Solution(torch.cat(coordinates), torch.cat(scores), torch.cat(gaps), max(n_iters))


def _loss(space: Space, signs: Tensor, costs: Tensor, hinge: bool) -> _Loss:
    if hinge:
        slopes = (2 * costs).clamp_(max=space.steepest_first_slope)
        return _Hinge(signs, slopes, costs, anchors=torch.zeros_like(costs))
    return _SquaredHinge(signs, 2 * costs)


def _solve_batch(space: Space, loss: _Loss, start: Tensor, tol: float, max_iter: int) -> Solution:
    w = space.vectors(start)
    solutions = torch.empty_like(w)
    gaps = w.new_empty(len(w))
    # Problems leave the batch as they are solved. These are the places of those still in it.
    active = torch.arange(len(w), device=w.device)
    for n_iter in range(max_iter + 1):
        slack = 1 - loss.signs * space.scores(w)
        multipliers = loss.multipliers(slack)
        gradient, curvature = _derivatives(space, loss, w, multipliers)
        newton_gap = space.newton_gap(gradient, curvature)
        loss_value, multiplier_gap = loss.value_and_multiplier_gap(slack, multipliers)
        objective = space.dot(w, w) / 2 + loss_value
        gap = ratio(newton_gap + multiplier_gap, objective)[:, 0]
        solutions[active] = w
        gaps[active] = gap

        unsolved = (gap > tol).nonzero()[:, 0]
        if len(unsolved) == 0 or n_iter == max_iter:
            break
        if isinstance(loss, _Hinge):
            subproblem_solved = newton_gap < multiplier_gap
            if subproblem_solved.any():
                loss.move_anchors(subproblem_solved, multipliers)
                gradient, curvature = _derivatives(space, loss, w, loss.multipliers(slack))
        if len(unsolved) < len(active):
            state = (active, w, gradient, curvature, slack)
            active, w, gradient, curvature, slack = (part[unsolved] for part in state)
            space = space.select(unsolved)
            loss = loss.select(unsolved)

        step = space.newton_step(gradient, curvature)
        w.addcmul_(_step_length(space, loss, w, step, slack), step)
        if (n_iter + 1) % _STEPS_BETWEEN_RESCORING == 0:
            # Rounding lets the scores drift from their coordinates.
            w = space.vectors(space.coordinates(w))
    return Solution(space.coordinates(solutions), space.scores(solutions), gaps, n_iter)


def _derivatives(space: Space, loss: _Loss, w: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
    """The objective's gradient, and each sample's weight in its Hessian."""
    return w - space.combination(loss.signs * multipliers), loss.curvature(multipliers)


def _step_length(space: Space, loss: _Loss, w: Tensor, step: Tensor, slack: Tensor) -> Tensor:
    """The minimum along `step`, by Newton's method within a shrinking bracket, `(problems, 1)`."""
    margin_gain = loss.signs * space.scores(step)
    w_dot_step = space.dot(w, step)
    squared_step = space.dot(step, step)
    length = torch.ones_like(squared_step)
    low = torch.zeros_like(length)
    high = torch.full_like(length, torch.inf)
    for _ in range(_MOST_LINE_STEPS):
        multipliers = loss.multipliers(torch.addcmul(slack, length, margin_gain, value=-1))
        curvature = loss.curvature(multipliers)
        second_derivative = squared_step + _row_sums(curvature.mul_(margin_gain).mul_(margin_gain))
        derivative = w_dot_step + length * squared_step - _row_sums(multipliers.mul_(margin_gain))
        low = torch.where(derivative < 0, length, low)
        high = torch.where(derivative > 0, length, high)
        guess = length - ratio(derivative, second_derivative)
        converged = (guess - length).abs() <= _LINE_TOL * length
        in_bracket = (low < guess) & (guess < high)
        length = torch.where(converged | in_bracket, guess, (low + high) / 2)
        if converged.all():
            break
    return length


def _row_sums(values: Tensor) -> Tensor:
    return values.sum(1, keepdim=True)
