"""Cross-validation of an SVM. A fold is the same problem with some costs at zero, so all go together."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.learning.shards import Shards
from lasc_torch.svm.problems import Problems
from lasc_torch.svm.solver import solve
from lasc_torch.svm.spaces import Space

_TOL = 1e-2


class Codes(NamedTuple):
    """Rows that a pipeline has made, with what a validation must know of their making."""

    rows: Shards
    originals: Tensor
    """Each row's first copy."""
    made_without: Callable[[Tensor], Shards] | None = None
    """If labels went into the rows: makes all again, without the labels where `(samples,)` is true."""
    lifts_small_classes: bool = False
    """Whether the intercepts may leave the objective's minimum, as `small_classes` describes."""


def out_of_fold_scores(
    space: Space,
    problems: Problems,
    costs: Sequence[float],
    held_out: Tensor,
    *,
    hinge: bool = False,
    max_iter: int = 1000,
) -> Iterator[Tensor]:
    """Score the samples of each fold by the models that were fitted without them.

    Args:
        space: Holds the samples.
        problems: The labels and weights.
        costs: The values of C, rising: each solution is the start for the next.
        held_out: True for the samples that each fold leaves out, `(folds, samples)`.
        hinge: Whether the loss is the hinge, and not its square.
        max_iter: The most Newton steps for each C.

    Yields:
        For each C, `(folds, problems, samples)`: zero wherever the fold did not leave the sample out.
    """
    n_folds = len(held_out)
    held_out = held_out[:, None]
    signs = problems.signs.repeat(n_folds, 1)
    weights = torch.where(held_out, 0, problems.weights).flatten(0, 1)
    start = None
    for cost in costs:
        solution = solve(space, signs, cost * weights, start, hinge=hinge, tol=_TOL, max_iter=max_iter)
        start = solution.coordinates
        yield solution.scores.unflatten(0, (n_folds, -1)).where(held_out, 0)


def held_out_masks(fold: Tensor) -> Tensor:
    """From each sample's fold, `(samples,)`, to `(folds that hold any, samples)`."""
    return fold == fold.unique()[:, None]
