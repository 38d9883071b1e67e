"""LASC's pooling and its backward pass: a batched product for each block, and a sum for each run."""

import torch
from torch import Tensor

from lasc_torch.backends.grouping import sum_runs
from lasc_torch.backends.torch.pairs import Block, Pairs
from lasc_torch.backends.torch.project import gradients_by_block


def pool_moments(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    n_subspaces, _, p = bases.shape
    pairs = Pairs(values, indices, n_subspaces, segments, n_segments)
    weights = weights.flatten().index_select(0, pairs.order)
    first = []
    second = []
    for block in pairs.blocks(centers, bases):
        z = torch.bmm(block.centered, block.bases).view(-1, p)
        slots = pairs.places[block.pairs] - block.slots.start
        runs = slice(block.ranks.start * n_segments, block.ranks.stop * n_segments)
        starts = pairs.bounds[runs] - block.pairs.start
        first.append(sum_runs(z, slots, starts, weights[block.pairs]))
        second.append(sum_runs(z.square_(), slots, starts, weights[block.pairs]))
    every_pair = torch.arange(len(weights), device=values.device)
    mass = sum_runs(weights[:, None], every_pair, pairs.bounds[:-1])

    def by_segment(sums_by_rank: Tensor) -> Tensor:
        sums = sums_by_rank.unflatten(0, (n_subspaces, n_segments))
        return sums.transpose(0, 1).index_select(1, pairs.ranks)

    return by_segment(torch.cat(first)), by_segment(torch.cat(second)), by_segment(mass)


def pool_moments_backward(
    grads: list[Tensor],
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_first, grad_second, grad_mass = (grad.flatten(0, 1) for grad in grads)
    pairs = Pairs(values, indices, len(centers))
    keys = segments[:, None] * len(centers) + indices
    padded_keys = pairs.padded(keys)
    padded_weights = pairs.padded(weights[:, :, None])
    padded_grad_weights = weights.new_empty(len(pairs.rows))

    def grad_coordinates(block: Block) -> Tensor:
        """A pair adds `w (a z + b z^2)` to the loss, a and b being the gradients of its two sums."""
        z = torch.bmm(block.centered, block.bases).flatten(0, 1)
        b_z = grad_second.index_select(0, padded_keys[block.slots]).mul_(z)
        a_plus_b_z = grad_first.index_select(0, padded_keys[block.slots]).add_(b_z)
        padded_grad_weights[block.slots] = z.mul_(a_plus_b_z).sum(1)
        return a_plus_b_z.add_(b_z).mul_(padded_weights[block.slots])

    gradients = gradients_by_block(pairs, centers, bases, grad_coordinates, to_values, to_dictionary)
    grad_weights = padded_grad_weights.index_select(0, pairs.slots).view(keys.shape) + grad_mass.take(keys)
    return *gradients, grad_weights
