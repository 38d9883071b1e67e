"""Coordinates in the chosen subspaces and their backward pass, a block of subspaces at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from lasc_torch.backends.devices import add_rows
from lasc_torch.backends.torch.pairs import Block, Pairs


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str) -> Tensor:
    pairs = Pairs(values, indices, len(centers))
    padded = values.new_empty(len(pairs.rows), bases.shape[2])
    for block in pairs.blocks(centers, bases):
        padded[block.slots] = torch.bmm(block.centered, block.bases).flatten(0, 1)
    return padded.index_select(0, pairs.slots).view(*indices.shape, bases.shape[2])


def gradients_by_block(
    pairs: Pairs,
    centers: Tensor,
    bases: Tensor,
    grad_coordinates: Callable[[Block], Tensor],
    to_values: bool,
    to_dictionary: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the values, the centres and the bases.

    Args:
        grad_coordinates: Gives the gradient of a block's coordinates, with zeros for padding.
    """
    n_subspaces, _, p = bases.shape
    grad_values = pairs.values.new_zeros(pairs.values.shape if to_values else (0,))
    grad_bases = bases.new_zeros(bases.shape)
    grad_z_sums = bases.new_zeros(n_subspaces, p)
    for block in pairs.blocks(centers, bases):
        grad_z = grad_coordinates(block).view(*block.centered.shape[:2], p)
        if to_dictionary:
            subspaces = pairs.subspaces[block.ranks]
            grad_bases.index_copy_(0, subspaces, (grad_z.mT @ block.centered).mT)
            grad_z_sums.index_copy_(0, subspaces, grad_z.sum(1))
        if to_values:
            grad_rows = torch.bmm(grad_z, block.bases.mT, out=block.centered).flatten(0, 1)
            add_rows(grad_values, pairs.rows[block.slots], grad_rows)
    grad_centers = -(bases @ grad_z_sums[:, :, None]).squeeze(2)
    return grad_values, grad_centers, grad_bases


def project_backward(
    grad: Tensor,
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    pairs = Pairs(values, indices, len(centers))
    padded = pairs.padded(grad)
    return gradients_by_block(
        pairs, centers, bases, lambda block: padded[block.slots], to_values, to_dictionary
    )
