"""Coordinates of each descriptor in its chosen subspaces."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.ops.backend import choose, tile_rows
from lasc_torch.ops.memory import large_empty
from lasc_torch.ops.pairs import Block, Pairs

Gradients = tuple[Tensor, Tensor, Tensor]


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, precision: str) -> Tensor:
    pairs, p = Pairs(values, indices, len(centers)), bases.shape[2]
    padded = large_empty(values, len(pairs.rows), p)
    for block in pairs.blocks(centers, bases):
        torch.bmm(block.centered, block.bases, out=padded[block.slots].view(*block.centered.shape[:2], p))
    out = large_empty(values, *indices.shape, p)
    torch.index_select(padded, 0, pairs.slots, out=out.view(-1, p))
    return out


def gradients_by_block(
    pairs: Pairs,
    centers: Tensor,
    bases: Tensor,
    grad_of: Callable[[Block], Tensor],
    to_values: bool,
    to_dictionary: bool,
) -> Gradients:
    """Of the values, centres and bases. `grad_of` gives that of a block's coordinates, 0 for padding."""
    values, p = pairs.values, bases.shape[2]
    grad_values = large_empty(values, *(values.shape if to_values else (0,))).zero_()
    grad_bases, sums = bases.new_zeros(bases.shape), bases.new_zeros(len(bases), p)
    for block in pairs.blocks(centers, bases):
        pull, subspaces = grad_of(block).view(*block.centered.shape[:2], p), pairs.subspaces[block.ranks]
        if to_dictionary:
            grad_bases.index_copy_(0, subspaces, (pull.mT @ block.centered).mT)
            sums.index_copy_(0, subspaces, pull.sum(1))
        if to_values:
            pulled = torch.bmm(pull, block.bases.mT, out=block.centered).flatten(0, 1)
            if values.is_cpu:
                grad_values.index_add_(0, pairs.rows[block.slots], pulled)
            else:
                # CUDA's `index_add_` is not repeatable.
                grad_values.index_put_((pairs.rows[block.slots],), pulled, accumulate=True)
    return grad_values, -(bases @ sums[:, :, None]).squeeze(2), grad_bases


def project_backward(
    grad: Tensor,
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    to_values: bool,
    to_dictionary: bool,
    precision: str,
) -> Gradients:
    pairs = Pairs(values, indices, len(centers))
    padded = pairs.padded(grad)
    return gradients_by_block(
        pairs, centers, bases, lambda block: padded[block.slots], to_values, to_dictionary
    )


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
def _(grad: Tensor, values: Tensor, _: Any, centers: Tensor, bases: Tensor, to_values: bool, *__: Any) -> Any:
    return fake_gradients(values, centers, bases, to_values)


def fake_gradients(values: Tensor, centers: Tensor, bases: Tensor, to_values: bool) -> Gradients:
    grad_values = values.new_empty(values.shape if to_values else (0,))
    return grad_values, centers.new_empty(centers.shape), bases.new_empty(bases.shape)


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Keep an op's tensors for its backward op, and the arguments that follow them there."""
    ctx.save_for_backward(*(item for item in inputs if isinstance(item, Tensor)))
    values, _, centers, bases = inputs[:4]
    ctx.options = values.requires_grad, centers.requires_grad or bases.requires_grad, *inputs[-2:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    grad_values, *to_dictionary = project_backward_op(grad, *ctx.saved_tensors, *ctx.options)
    return grad_values if ctx.needs_input_grad[0] else None, None, *to_dictionary, None, None


project_op.register_autograd(_backward, setup_context=save_inputs)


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


def _lengths_by_block(
    values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, residual: bool
) -> Tensor:
    pairs = Pairs(values, indices, len(centers))
    lengths = values.new_empty(1 + residual, len(pairs.rows))
    for block in pairs.blocks(centers, bases):
        for vectors, out in zip((block.centered @ block.bases, block.centered), lengths, strict=False):
            torch.linalg.vector_norm(vectors.flatten(0, 1), dim=1, out=out[block.slots])
    return torch.stack([row.index_select(0, pairs.slots) for row in lengths]).unflatten(1, indices.shape)


def _distances(values: Tensor, indices: Tensor, centers: Tensor) -> Tensor:
    def distances(some: Tensor, theirs: Tensor) -> Tensor:
        return torch.linalg.vector_norm(F.embedding(theirs, centers) - some[:, None], dim=2)

    if torch.compiler.is_compiling():
        return distances(values, indices)
    step = tile_rows(values, indices.shape[1] * values.shape[1])
    return torch.cat(list(map(distances, values.split(step), indices.split(step))))


def energies_on_winners(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    residual: bool,
    backend: str = "auto",
    precision: str = "float32",
) -> Tensor:
    """`|z|^2`, or if `residual` `|y - mu|^2 - |z|^2`, in each descriptor's subspaces `indices`, `(N, k)`."""
    needs_grad = torch.is_grad_enabled() and any(t.requires_grad for t in (values, centers, bases))
    if needs_grad or torch.compiler.is_compiling() or backend == "triton" or not values.is_cpu:
        z = project_on_winners(values, indices, centers, bases, backend, precision)
        inside = torch.linalg.vector_norm(z, dim=2)
        whole = _distances(values, indices, centers) if residual else inside
    else:
        # The coordinates never leave the cache.
        lengths = _lengths_by_block(values, indices, centers, bases, residual)
        inside, whole = lengths[0], lengths[-1]
    return (whole.square() - inside.square()).clamp(min=0) if residual else inside.square()
