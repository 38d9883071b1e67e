"""LASC's pooling: the sums of `w z`, `w z^2` and `w` for each subspace and segment."""

from typing import Any

import torch
from torch import Tensor

from lasc_torch.ops.backend import choose
from lasc_torch.ops.pairs import Block, Pairs
from lasc_torch.ops.pool import sum_runs
from lasc_torch.ops.project import fake_gradients, gradients_by_block, project_on_all, save_inputs
from lasc_torch.ops.rows import Rows

Moments = tuple[Tensor, Tensor, Tensor]


def pool_moments(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    precision: str,
) -> Moments:
    n_subspaces, _, p = bases.shape
    pairs = Pairs(values, indices, n_subspaces, segments, n_segments)
    weights = weights.flatten().index_select(0, pairs.order)
    first, second = [], []
    for block in pairs.blocks(centers, bases):
        z = torch.bmm(block.centered, block.bases).view(-1, p)
        starts = pairs.bounds[block.ranks.start * n_segments : block.ranks.stop * n_segments]
        runs = pairs.places[block.pairs] - block.slots.start, starts - block.pairs.start, weights[block.pairs]
        first.append(sum_runs(z, *runs))
        second.append(sum_runs(z.square_(), *runs))
    mass = sum_runs(weights[:, None], torch.arange(len(weights), device=values.device), pairs.bounds[:-1])

    def in_order(sums: Tensor) -> Tensor:
        return sums.unflatten(0, (n_subspaces, n_segments)).index_select(0, pairs.ranks)

    return in_order(torch.cat(first)), in_order(torch.cat(second)), in_order(mass)


@torch.library.custom_op("lasc_torch::pool_moments", mutates_args=())
def pool_moments_op(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    backend: str,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    pool = choose(pool_moments, backend, values, subspace_dim=bases.shape[2])
    return pool(values, indices, centers, bases, weights, segments, n_segments, precision)


@pool_moments_op.register_fake
def _(*arguments: Any) -> Any:
    values, _, _, bases, _, _, n_segments, _, _ = arguments
    n_subspaces, _, p = bases.shape
    return tuple(values.new_empty(n_subspaces, n_segments, width) for width in (p, p, 1))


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
    """The gradients of the values, centres, bases and weights."""
    pairs, keys = Pairs(values, indices, len(centers)), indices * grads[0].shape[1] + segments[:, None]
    padded_keys, padded_weights = pairs.padded(keys), pairs.padded(weights[:, :, None])
    *tables, grad_mass = (grad.flatten(0, 1) for grad in grads)
    grad_weights = weights.new_empty(len(pairs.rows))

    def grad_of(block: Block) -> Tensor:
        z = torch.bmm(block.centered, block.bases).flatten(0, 1)
        first, second = (table.index_select(0, padded_keys[block.slots]) for table in tables)
        first += second.mul_(z)
        torch.sum(z.mul_(first), 1, out=grad_weights[block.slots])
        return first.add_(second).mul_(padded_weights[block.slots])

    gradients = gradients_by_block(pairs, centers, bases, grad_of, to_values, to_dictionary)
    return *gradients, grad_weights.index_select(0, pairs.slots).view(keys.shape) + grad_mass.take(keys)


@torch.library.custom_op("lasc_torch::pool_moments_backward", mutates_args=())
def pool_moments_backward_op(
    grads: list[Tensor],
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    weights: Tensor,
    segments: Tensor,
    to_values: bool,
    to_dictionary: bool,
    backend: str,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    run = choose(pool_moments_backward, backend, values, subspace_dim=bases.shape[2])
    return run(grads, values, indices, centers, bases, weights, segments, to_values, to_dictionary, precision)


@pool_moments_backward_op.register_fake
def _(*arguments: Any) -> Any:
    _, values, _, centers, bases, weights, _, to_values, *_ = arguments
    return *fake_gradients(values, centers, bases, to_values), weights.new_empty(weights.shape)


def _backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
    grad_values, *others = pool_moments_backward_op(list(grads), *ctx.saved_tensors, *ctx.options)
    return grad_values if ctx.needs_input_grad[0] else None, None, *others, None, None, None, None


pool_moments_op.register_autograd(_backward, setup_context=save_inputs)


def _dense_moments(rows: Rows, indices: Tensor, weights: Tensor, z: Tensor) -> list[Tensor]:
    """The same sums from `(N, M, p)` coordinates, in operators that every runtime has."""
    bags = (rows.n_bags, rows.bag_length)
    regions = torch.arange(rows.n_regions, device=z.device)
    inside = ((rows.segments % rows.n_regions)[:, None] == regions).to(z.dtype).unflatten(0, bags)
    dense = weights.new_zeros(z.shape[:2]).scatter(1, indices, weights)[:, :, None]
    return [
        (inside.mT @ term.flatten(1).unflatten(0, bags)).reshape(-1, *term.shape[1:])
        for term in (dense * z, dense * z * z, dense)
    ]


def pool_projections(
    rows: Rows, indices: Tensor, weights: Tensor, centers: Tensor, bases: Tensor, backend: str, precision: str
) -> list[Tensor]:
    """The three sums, shaped `(segments, M, p)`, `(segments, M, p)` and `(segments, M, 1)`."""
    weights = rows.weighted(weights)
    if torch.compiler.is_exporting():
        return _dense_moments(rows, indices, weights, project_on_all(rows.values, centers, bases))
    moments = pool_moments_op(
        rows.values, indices, centers, bases, weights, rows.segments, rows.n_segments, backend, precision
    )
    return [moment.transpose(0, 1) for moment in moments]
