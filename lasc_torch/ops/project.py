"""Coordinates of each descriptor in its chosen subspaces."""

from typing import Any

import torch
from torch import Tensor

from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op


def project(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    *,
    backend: str = "auto",
    precision: str = "float32",
) -> Tensor:
    """Compute `z = U^T (y - mu)` in each descriptor's own subspaces. It is differentiable.

    Args:
        values: Descriptors, `(N, D)`.
        indices: Each one's subspaces, `(N, k)`.
        centers: `(M, D)`.
        bases: `(M, D, p)`.

    Returns:
        The coordinates, `(N, k, p)`.

    Example:
        >>> the_two_axes = torch.eye(2)[:, :, None]
        >>> project(torch.tensor([[3.0, 5.0]]), torch.tensor([[1, 0]]), torch.ones(2, 2), the_two_axes)
        tensor([[[4.],
                 [2.]]])
    """
    if torch.compiler.is_exporting():
        return portable.project(values, indices, centers, bases)
    return project_op(values, indices, centers, bases, backend, precision)


def _fake(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, *_: Any) -> Tensor:
    return values.new_empty(*indices.shape, bases.shape[2])


@custom_op("project", _fake)
def project_op(
    values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, backend: str, precision: str
) -> Tensor:
    run = choose("project", backend, values, subspace_dim=bases.shape[2])
    return run(values, indices, centers, bases, precision)


def _fake_backward(
    grad: Tensor, values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, to_values: bool, *_: Any
) -> tuple[Tensor, ...]:
    return fake_gradients(values, centers, bases, to_values)


def fake_gradients(values: Tensor, centers: Tensor, bases: Tensor, to_values: bool) -> tuple[Tensor, ...]:
    grad_values = values.new_empty(values.shape if to_values else (0,))
    return grad_values, centers.new_empty(centers.shape), bases.new_empty(bases.shape)


@custom_op("project_backward", _fake_backward)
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
    """The gradients of the values (empty unless `to_values`), the centres and the bases (else zero)."""
    run = choose("project_backward", backend, values, subspace_dim=bases.shape[2])
    return run(grad, values, indices, centers, bases, to_values, to_dictionary, precision)


def save_for_backward_op(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Keep an op's tensors for its backward op, and as `ctx.options` the arguments that follow there."""
    values, _, centers, bases, *_, backend, precision = inputs
    ctx.save_for_backward(*(each for each in inputs if isinstance(each, Tensor)))
    to_dictionary = centers.requires_grad or bases.requires_grad
    ctx.options = (values.requires_grad, to_dictionary, backend, precision)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    grad_values, grad_centers, grad_bases = project_backward_op(grad, *ctx.saved_tensors, *ctx.options)
    return grad_values if ctx.needs_input_grad[0] else None, None, grad_centers, grad_bases, None, None


torch.library.register_autograd(project_op, _backward, setup_context=save_for_backward_op)
