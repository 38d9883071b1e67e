"""Which space an SVM is solved in: the cheapest in which its samples lose nothing that matters."""

import math

import torch
from torch import Tensor

from lasc_torch._support.resources import free_memory
from lasc_torch.backends.devices import has_fast_float64
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.principal_space import PrincipalSpace
from lasc_torch.svm.spaces import FeatureSpace, SampleSpace, Space

_MOST_TINY_SIDES = 256
_MOST_SMALL_FLOATS = 2**20
_MOST_CONDITION = 1e4
_MOST_FLOAT32_STIFFNESS = 1e5
_MOST_FLOAT32_GRAM_STIFFNESS = 1e3
_LEAST_FLOAT32_TOL = 1e-4
_PRINCIPAL_BYTES_A_NUMBER = 40
_PROBED_ROWS = 128


def choose_space(rows: Shards, bias: float, cost: float, tol: float, hinge: bool = False) -> Space:
    """Choose the space.

    Args:
        rows: The samples.
        bias: The value of the constant feature whose weight is the intercept, or 0 for none.
        cost: The largest C that will be asked for, times a typical sample's weight.
        tol: The tightest tolerance that will be asked for.
        hinge: Whether the loss is the hinge, and not its square.

    Returns:
        The space to hand to `solve`.
    """
    n_samples, dim = rows.shape
    may_use_float64 = rows.dtype == torch.float64 or has_fast_float64(rows.device)
    if may_use_float64 and n_samples + dim <= _MOST_TINY_SIDES:
        # Exact steps cost nothing here, and keep rounding out of the path taken.
        return PrincipalSpace(rows, bias)
    if may_use_float64 and n_samples * dim <= _MOST_SMALL_FLOATS:
        rows = _in_float64(rows)

    gram = rows.gram() if dim > n_samples else None
    longest = _longest_squared_length(rows) if gram is None else float(gram.diagonal().max())
    if not _is_well_conditioned(rows, cost, longest) and _has_room(rows, _PRINCIPAL_BYTES_A_NUMBER):
        exact = PrincipalSpace(rows, bias)
        if exact.n_coordinates > _MOST_TINY_SIDES and not hinge:
            # A few long axes make no problem harder, so they are not counted.
            exact.longest = exact.n_coordinates * float(exact.samples.var(0).quantile(0.9))
        return exact

    # A multiplier is C times a small difference from 1, and the gradient is that times a sample.
    stiffness = cost * (longest + bias**2)
    needs_float64 = tol < _LEAST_FLOAT32_TOL or stiffness > _MOST_FLOAT32_STIFFNESS
    space: Space
    if gram is None:
        space = FeatureSpace(_in_float64(rows) if needs_float64 and _has_room(rows, 16) else rows, bias)
    else:
        # The hinge's gap is of first order in the scores' rounding error, and the squared hinge's of second.
        needs_float64 |= stiffness > _MOST_FLOAT32_GRAM_STIFFNESS or (hinge and may_use_float64)
        has_room = 2 * gram.nbytes <= free_memory(rows.device)
        space = SampleSpace(rows, bias, gram.double() if needs_float64 and has_room else gram)
    space.longest = longest
    return space


def suits_plain_feature_space(rows: Shards, cost: float) -> bool:
    """Whether a `FeatureSpace` of the rows as they are will do at this C, for a loose tolerance."""
    longest = _longest_squared_length(rows)
    return cost * longest <= _MOST_FLOAT32_STIFFNESS and _is_well_conditioned(rows, cost, longest)


def _in_float64(rows: Shards) -> Shards:
    return Shards([block.double() for block in rows], rows.device)


def _has_room(rows: Shards, bytes_a_number: int) -> bool:
    return bytes_a_number * math.prod(rows.shape) <= free_memory(rows.device)


def _longest_squared_length(rows: Shards) -> float:
    return max(float(torch.linalg.vector_norm(block, dim=1).max()) for block in rows) ** 2


def _is_well_conditioned(rows: Shards, cost: float, longest: float) -> bool:
    """Whether the `longest` squared length of a sample is within reach of the weak directions that count.

    A direction weaker than `1 / cost` does not count, as the regulariser outweighs it.
    """
    if longest * cost <= _MOST_CONDITION:
        return True
    return longest <= _MOST_CONDITION * _weak_squared_length(rows.block(0))


def _weak_squared_length(block: Tensor) -> float:
    """A sample's squared length, were every direction only as strong as the lower quartile of them."""
    probe = block[:: max(1, len(block) // _PROBED_ROWS)][:_PROBED_ROWS]
    strengths = torch.linalg.svdvals(probe.T).double().square() / len(probe)
    # So few rows show only the strongest directions. Weaker ones that lie along columns show in those.
    columns = probe.double().square().mean(0)
    columns = columns[columns > 0].sort(descending=True).values[: len(block)]
    return min(len(each) * float(each[3 * len(each) // 4]) for each in (strengths, columns) if len(each))
