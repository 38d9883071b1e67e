"""LASC's pooling: project, square and sum."""

from typing import Any

import torch
from torch import Tensor

from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op
from lasc_torch.ops.project import fake_gradients, save_for_backward_op
from lasc_torch.ops.rows import Rows


def pool_moments(
    rows: Rows,
    indices: Tensor,
    weights: Tensor,
    centers: Tensor,
    bases: Tensor,
    *,
    backend: str = "auto",
    precision: str = "float32",
) -> tuple[Tensor, Tensor, Tensor]:
    """Sum `w z`, `w z^2` and `w` for each segment and subspace, with `z = U^T (y - mu)`.

    It is differentiable, and no bag's numbers reach another's sums.

    Args:
        rows: The descriptors. Their own weights multiply w.
        indices: Each one's subspaces, `(N, k)`.
        weights: w in each of those, `(N, k)`.
        centers: `(M, D)`.
        bases: `(M, D, p)`.

    Returns:
        The three sums: `(segments, M, p)`, `(segments, M, p)` and `(segments, M, 1)`.

    Example:
        >>> rows = Rows(torch.tensor([[1.0], [3.0]]), None, torch.tensor([0, 0]), n_bags=1, n_regions=1)
        >>> the_line = torch.zeros(1, 1), torch.ones(1, 1, 1)
        >>> pool_moments(rows, torch.tensor([[0], [0]]), torch.ones(2, 1), *the_line)
        (tensor([[[4.]]]), tensor([[[10.]]]), tensor([[[2.]]]))
    """
    if torch.compiler.is_exporting():
        return portable.pool_moments(rows, indices, weights, centers, bases)
    weights = rows.weighted(weights)
    return pool_moments_op(
        rows.values, indices, centers, bases, weights, rows.segments, rows.n_segments, backend, precision
    )


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    values, _, _, bases, _, _, n_segments, _, _ = arguments
    n_subspaces, _, p = bases.shape
    return tuple(values.new_empty(n_segments, n_subspaces, width) for width in (p, p, 1))


@custom_op("pool_moments", _fake)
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
    run = choose("pool_moments", backend, values, subspace_dim=bases.shape[2])
    return run(values, indices, centers, bases, weights, segments, n_segments, precision)


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    _, values, _, centers, bases, weights, _, to_values, *_ = arguments
    return *fake_gradients(values, centers, bases, to_values), weights.new_empty(weights.shape)


@custom_op("pool_moments_backward", _fake_backward)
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
    """The gradients of `project_backward`, and then that of the weights, from those of the three sums."""
    run = choose("pool_moments_backward", backend, values, subspace_dim=bases.shape[2])
    return run(grads, values, indices, centers, bases, weights, segments, to_values, to_dictionary, precision)


def _backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
    gradients = pool_moments_backward_op(list(grads), *ctx.saved_tensors, *ctx.options)
    grad_values, grad_centers, grad_bases, grad_weights = gradients
    if not ctx.needs_input_grad[0]:
        grad_values = None
    return grad_values, None, grad_centers, grad_bases, grad_weights, None, None, None, None


torch.library.register_autograd(pool_moments_op, _backward, setup_context=save_for_backward_op)
