"""From pooled sums to a code."""

import torch
from torch import Tensor

# Dividing by no less than this keeps rounding noise and vanishing weights from growing to unit length.
SMALLEST_NORM = 0.1


def signed_power(x: Tensor, power: float) -> Tensor:
    """`sign(x) |x|^power`, whose gradient at 0 is taken to be 0."""
    if power == 1:
        return x
    return x.sign() * x.abs().clamp(min=torch.finfo(x.dtype).tiny).pow(power)


def normalize(pooled: Tensor, power: float, block_norm: float) -> Tensor:
    pooled = signed_power(pooled, power)
    # The later norms follow from the blocks' norms, so the code itself is scaled only once.
    blocks = torch.linalg.vector_norm(pooled, dim=4, keepdim=True)
    factor = blocks.clamp(min=SMALLEST_NORM).pow(-block_norm)
    for dims in ((2, 3), (1, 2, 3)):
        norm = torch.linalg.vector_norm(blocks * factor, dim=dims, keepdim=True)
        factor = factor / norm.clamp(min=SMALLEST_NORM)
    return (pooled * factor).flatten(1)
