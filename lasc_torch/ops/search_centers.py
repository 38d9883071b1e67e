"""The k nearest centres of each descriptor."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op


class NearestCenters(NamedTuple):
    """What `search_centers` returns."""

    scores: Tensor
    """`-scale |y - mu|^2` of the k nearest, best first, `(N, k)`."""
    indices: Tensor
    """Which centres those are, `(N, k)`. They are valid and distinct even for a NaN descriptor."""
    log_total: Tensor
    """The log-sum-exp of the scores of all centres, `(N,)`. It is zero unless it was asked for."""


def search_centers(
    values: Tensor,
    centers: Tensor,
    k: int,
    scale: Tensor | None = None,
    *,
    with_log_total: bool = False,
    backend: str = "auto",
    precision: str = "float32",
) -> NearestCenters:
    """Find each descriptor's k nearest centres. The scores are differentiable.

    Args:
        values: Descriptors, `(N, D)`.
        centers: `(M, D)`.
        k: How many to find.
        scale: A positive scalar that multiplies the scores; by default 1.
        with_log_total: Also compute `log_total`.

    Example:
        >>> search_centers(torch.tensor([[0.0, 2.0]]), torch.tensor([[3.0, 2.0], [0.0, 0.0]]), 2)[:2]
        (tensor([[-4., -9.]]), tensor([[1, 0]]))
    """
    if scale is None:
        scale = centers.new_ones(())
    if torch.compiler.is_exporting():
        all_scores = portable.center_scores(values, centers, scale)
        scores, indices = all_scores.topk(k)
        return NearestCenters(scores, indices, all_scores.logsumexp(1))
    return NearestCenters(*search_centers_op(values, centers, scale, k, with_log_total, backend, precision))


def _fake(values: Tensor, centers: Tensor, scale: Tensor, k: int, *_: Any) -> tuple[Tensor, ...]:
    n_rows = values.shape[0]
    indices = values.new_empty(n_rows, k, dtype=torch.int64)
    return values.new_empty(n_rows, k), indices, values.new_empty(n_rows)


@custom_op("search_centers", _fake)
def search_centers_op(
    values: Tensor, centers: Tensor, scale: Tensor, k: int, with_log_total: bool, backend: str, precision: str
) -> tuple[Tensor, Tensor, Tensor]:
    run = choose("search_centers", backend, values, k=k)
    return run(values, centers, scale, k, with_log_total, precision)


def _fake_backward(_: Tensor, values: Tensor, __: Tensor, centers: Tensor, *___: Any) -> tuple[Tensor, ...]:
    return values.new_empty(values.shape), centers.new_empty(centers.shape)


@custom_op("search_centers_backward", _fake_backward)
def search_centers_backward_op(
    grad_distances: Tensor, values: Tensor, indices: Tensor, centers: Tensor, backend: str
) -> tuple[Tensor, Tensor]:
    """The gradients of the values and the centres, from that of the winners' `|y - mu|^2`, `(N, k)`."""
    run = choose("search_centers_backward", backend, values)
    return run(grad_distances, values, indices, centers)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    values, centers, scale, _, ctx.with_log_total, ctx.backend, _ = inputs
    ctx.save_for_backward(values, centers, scale, output[1])


def _backward(ctx: Any, grad_scores: Tensor, _: Tensor, grad_log_total: Tensor) -> tuple[Any, ...]:
    values, centers, scale, indices = ctx.saved_tensors
    if ctx.with_log_total:
        shares = portable.center_scores(values, centers, scale).softmax(1)
        amounts = 2 * scale * (grad_log_total[:, None] * shares).scatter_add_(1, indices, grad_scores)
        origin = centers.mean(0)
        values = values - origin
        centers = centers - origin
        grad_values = amounts @ centers - amounts.sum(1, keepdim=True) * values
        grad_centers = amounts.T @ values - amounts.sum(0)[:, None] * centers
    else:
        grad_values, grad_centers = search_centers_backward_op(
            -scale * grad_scores, values, indices, centers, ctx.backend
        )
    return grad_values, grad_centers, None, None, None, None, None


torch.library.register_autograd(search_centers_op, _backward, setup_context=_save)
