"""Which space an SVM is solved in: the cheapest in which its samples lose nothing that matters."""

import warnings

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from lasc_torch._support.resources import free_memory
from lasc_torch.backends.devices import has_fast_float64
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.principal_space import PrincipalSpace
from lasc_torch.svm.spaces import FeatureSpace, SampleSpace, Space

_MOST_TINY_SIDES = 256
_MOST_SMALL_FLOATS = 2**20
_MOST_CONDITION = 1e4
_MOST_PRINCIPAL_AXES = 4096
_PRINCIPAL_BYTES_A_NUMBER = 40
_PROBED_ROWS = 128


def choose_space(rows: Shards, bias: float, cost: float) -> Space:
    """Choose the space.

    Args:
        rows: The samples.
        bias: The value of the constant feature whose weight is the intercept, or 0 for none.
        cost: The largest C that will be asked for, times a typical sample's weight.

    Returns:
        The space to hand to `solve`.
    """
    n_samples, dim = rows.shape
    may_use_float64 = rows.dtype == torch.float64 or has_fast_float64(rows.device)
    if may_use_float64 and n_samples + dim <= _MOST_TINY_SIDES:
        # Exact steps cost nothing here, and keep rounding out of the path taken.
        return PrincipalSpace(rows, bias)
    if may_use_float64 and n_samples * dim <= _MOST_SMALL_FLOATS:
        rows = Shards([block.double() for block in rows], rows.device)

    space: Space
    if dim > n_samples:
        space = SampleSpace(rows, bias)
        longest = float(space.gram.diagonal().max()) - bias**2
    else:
        space = FeatureSpace(rows, bias)
        longest = None
    if suits_conjugate_gradients(rows, cost, longest):
        return space
    has_room = _PRINCIPAL_BYTES_A_NUMBER * n_samples * dim <= free_memory(rows.device)
    if has_room and min(n_samples, dim) <= _MOST_PRINCIPAL_AXES:
        return PrincipalSpace(rows, bias)
    warnings.warn(
        "the features are of very unlike scale or far from zero, and too many for LinearSVM's exact "
        "method, so it may be slow or lose the small ones; standardise them, or lower C",
        ConvergenceWarning,
        stacklevel=4,
    )
    return space


def suits_conjugate_gradients(rows: Shards, cost: float, longest: float | None = None) -> bool:
    """Whether the longest sample is within reach of the weak directions that count.

    Args:
        rows: The samples.
        cost: The SVM's C. The regulariser outweighs a direction weaker than `1 / cost`.
        longest: The largest squared length of a sample, if that is known.
    """
    if longest is None:
        longest = max(float(torch.linalg.vector_norm(block, dim=1).max()) for block in rows) ** 2
    if longest * cost <= _MOST_CONDITION:
        return True
    return longest <= _MOST_CONDITION * _weak_squared_length(rows.block(0))


def _weak_squared_length(block: Tensor) -> float:
    """A sample's squared length, were every direction only as strong as the lower quartile of them."""
    probe = block[:: max(1, len(block) // _PROBED_ROWS)][:_PROBED_ROWS]
    strengths = torch.linalg.svdvals(probe.T).double().square() / len(probe)
    return len(strengths) * float(strengths[3 * len(strengths) // 4])
