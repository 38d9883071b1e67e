"""Coordinates of each descriptor in its chosen subspaces."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.ops.backend import choose, tile_rows
from lasc_torch.ops.memory import large_empty
from lasc_torch.ops.pairs import Pairs


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str) -> Tensor:
    pairs, p = Pairs(values, indices, len(centers)), bases.shape[2]
    padded = large_empty(values, len(pairs.rows), p)
    for block in pairs.blocks(centers, bases):
        torch.bmm(block.centered, block.bases, out=padded[block.slots].view(*block.centered.shape[:2], p))
    out = large_empty(values, *indices.shape, p)
    torch.index_select(padded, 0, pairs.slot_of_each_pair(), out=out.view(-1, p))
    return out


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
    pairs, p = Pairs(values, indices, len(centers)), bases.shape[2]
    padded = grad.new_zeros(len(pairs.rows), p).index_copy_(0, pairs.slot_of_each_pair(), grad.flatten(0, 1))
    grad_values = values.new_zeros(values.shape if to_values else (0,))
    grad_bases, sums = bases.new_zeros(bases.shape), bases.new_zeros(len(bases), p)
    for block in pairs.blocks(centers, bases):
        pull, subspaces = padded[block.slots].view(*block.centered.shape[:2], p), pairs.subspaces[block.ranks]
        if to_dictionary:
            grad_bases.index_copy_(0, subspaces, block.centered.mT @ pull)
            sums.index_copy_(0, subspaces, pull.sum(1))
        if to_values:
            pulled = torch.bmm(pull, block.bases.mT, out=block.centered).flatten(0, 1)
            if values.is_cpu:
                grad_values.index_add_(0, pairs.rows[block.slots], pulled)
            else:
                # CUDA's `index_add_` is not repeatable.
                grad_values.index_put_((pairs.rows[block.slots],), pulled, accumulate=True)
    return grad_values, -(bases @ sums[:, :, None]).squeeze(2), grad_bases


@torch.library.custom_op("lasc_torch::project", mutates_args=())
def project_op(
    values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, backend: str, precision: str
) -> Tensor:
    run = choose(project, backend, values, subspace_dim=bases.shape[2])
    return run(values, indices, centers, bases, precision)


@project_op.register_fake
def _(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, *_: Any) -> Tensor:
    return values.new_empty(*indices.shape, bases.shape[2])


@torch.library.custom_op("lasc_torch::project_backward", mutates_args=())
def project_backward_op(
    grad: Tensor,
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    to_values: bool,
    to_dictionary: bool,
    backend: str,
    precision: str,
) -> tuple[Tensor, Tensor, Tensor]:
    run = choose(project_backward, backend, values, subspace_dim=bases.shape[2])
    return run(grad, values, indices, centers, bases, to_values, to_dictionary, precision)


@project_backward_op.register_fake
def _(
    grad: Tensor, values: Tensor, _: Any, centers: Tensor, bases: Tensor, to_values: bool, *__: Any
) -> tuple[Tensor, Tensor, Tensor]:
    grad_values = values.new_empty(values.shape if to_values else (0,))
    return grad_values, centers.new_empty(centers.shape), bases.new_empty(bases.shape)


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Keep an op's tensors for its backward pass, with its last two arguments."""
    ctx.save_for_backward(*(item for item in inputs if isinstance(item, Tensor)))
    ctx.options = inputs[-2:]


def pull_back(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    """From the coordinates' gradient, those of `values, indices, centers, bases`."""
    to_values, _, to_centers, to_bases = ctx.needs_input_grad[:4]
    grad_values, grad_centers, grad_bases = project_backward_op(
        grad, *ctx.saved_tensors[:4], to_values, to_centers or to_bases, *ctx.options
    )
    return grad_values if to_values else None, None, grad_centers, grad_bases


project_op.register_autograd(lambda ctx, grad: (*pull_back(ctx, grad), None, None), setup_context=save_inputs)


def project_on_all(values: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    """`U^T (y - mu)` in every subspace, `(N, M, p)`."""
    origin = centers.detach().mean(0)
    shifts = ((centers - origin)[:, None] @ bases).squeeze(1)
    flat = (values - origin) @ bases.transpose(0, 1).flatten(1)
    return flat.unflatten(1, shifts.shape) - shifts


def project_on_winners(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    backend: str = "auto",
    precision: str = "float32",
) -> Tensor:
    """`U^T (y - mu)` in each descriptor's subspaces `indices`, `(N, k, p)`."""
    if torch.compiler.is_exporting():
        wanted = indices[:, :, None].expand(-1, -1, bases.shape[2])
        return project_on_all(values, centers, bases).gather(1, wanted)
    coordinates: Tensor = project_op(values, indices, centers, bases, backend, precision)
    return coordinates


def distances_to_winners(values: Tensor, indices: Tensor, centers: Tensor) -> Tensor:
    """`|y - mu|` for each descriptor's centres `indices`, `(N, k)`."""

    def distances(some: Tensor, theirs: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(F.embedding(theirs, centers) - some[:, None], dim=2)
        return lengths

    if torch.compiler.is_compiling():
        return distances(values, indices)
    step = tile_rows(values, indices.shape[1] * values.shape[1])
    return torch.cat(list(map(distances, values.split(step), indices.split(step))))
