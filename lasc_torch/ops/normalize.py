"""From pooled sums to a code."""

from typing import Any

import torch
from torch import Tensor

from lasc_torch.backends.registry import choose
from lasc_torch.backends.torch import normalize as in_torch
from lasc_torch.ops.definition import custom_op, needs_gradient


def normalize_code(pooled: Tensor, power: float, block_norm: float, backend: str = "auto") -> Tensor:
    """Take a signed power, then normalise by block, by cell and whole. For a gradient, torch does it.

    Args:
        pooled: `(bags, cells, entries, orders, width)`.
        power: The exponent.
        block_norm: Each block of `width` numbers is divided by its norm to this power.

    Returns:
        The flattened codes, `(bags, cells * entries * orders * width)`.

    Example:
        >>> normalize_code(torch.tensor([9.0, -16.0]).view(1, 1, 1, 1, 2), 0.5, 1.0)
        tensor([[ 0.6000, -0.8000]])
    """
    if needs_gradient(pooled) or torch.compiler.is_compiling():
        return in_torch.normalize(pooled, power, block_norm)
    return normalize_op(pooled, power, block_norm, backend)


def _fake(pooled: Tensor, *_: Any) -> Tensor:
    return pooled.new_empty(pooled.shape).flatten(1)


@custom_op("normalize", _fake)
def normalize_op(pooled: Tensor, power: float, block_norm: float, backend: str) -> Tensor:
    return choose("normalize", backend, pooled)(pooled, power, block_norm).contiguous()
