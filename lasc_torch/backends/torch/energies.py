"""Squared lengths in the chosen subspaces, a block at a time, so that no coordinates are kept."""

import torch
from torch import Tensor

from lasc_torch.backends.torch.pairs import Pairs


def _squared_lengths(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=2).square_().flatten()


def energies(
    values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, residual: bool, precision: str
) -> Tensor:
    pairs = Pairs(values, indices, len(centers))
    padded = values.new_empty(len(pairs.rows))
    for block in pairs.blocks(centers, bases):
        inside = _squared_lengths(block.centered @ block.bases)
        padded[block.slots] = (
            (_squared_lengths(block.centered) - inside).clamp_(min=0) if residual else inside
        )
    return padded.index_select(0, pairs.slots).view(indices.shape)
