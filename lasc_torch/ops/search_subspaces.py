"""The k best affine subspaces of each descriptor, by likelihood or by residual."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op, needs_gradient

_SUBSPACES_PER_CHECKPOINT = 8


def search_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    *,
    with_log_total: bool = False,
    backend: str = "auto",
    precision: str = "float32",
) -> tuple[Tensor, Tensor]:
    """Rank all subspaces for each descriptor, and keep the best k.

    With `z = U^T (y - mu)`, the likelihood score is `bias - |z|^2`, for which the whitening is folded
    into U. The residual score is `|z|^2 - |y - mu|^2`.

    Args:
        values: Descriptors, `(N, D)`.
        centers: `(M, D)`.
        bases: `(M, D, p)`.
        bias: `(M,)` for the likelihood score, or None for the residual score.
        k: How many to find.
        with_log_total: Also compute the log-sum-exp of all likelihood scores.

    Returns:
        The winners `(N, k)`, best first, and that differentiable log-sum-exp, `(N,)`.

    Example:
        >>> the_two_axes = torch.eye(2)[:, :, None]
        >>> search_subspaces(torch.tensor([[1.0, 5.0]]), torch.zeros(2, 2), the_two_axes, None, 1)[0]
        tensor([[1]])
    """
    if torch.compiler.is_exporting():
        scores = portable.subspace_scores(values, centers, bases, bias)
        return scores.topk(k).indices, scores.logsumexp(1)
    with torch.no_grad():
        indices, log_total = search_subspaces_op(
            values, centers, bases, bias, k, with_log_total, backend, precision
        )
    if with_log_total and bias is not None and needs_gradient(values, bases):
        log_total = _differentiable_log_total(values, centers, bases, bias)
    return indices, log_total


def _differentiable_log_total(values: Tensor, centers: Tensor, bases: Tensor, bias: Tensor) -> Tensor:
    """Checkpoints keep the coordinates in all subspaces from being held at once."""
    groups = zip(*(tensor.split(_SUBSPACES_PER_CHECKPOINT) for tensor in (centers, bases, bias)), strict=True)
    scores = [checkpoint(portable.subspace_scores, values, *group, use_reentrant=False) for group in groups]
    return torch.cat(scores, 1).logsumexp(1)


def _fake(values: Tensor, centers: Tensor, bases: Tensor, bias: Any, k: int, *_: Any) -> tuple[Tensor, ...]:
    n_rows = values.shape[0]
    return values.new_empty(n_rows, k, dtype=torch.int64), values.new_empty(n_rows)


@custom_op("search_subspaces", _fake)
def search_subspaces_op(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_log_total: bool,
    backend: str,
    precision: str,
) -> tuple[Tensor, Tensor]:
    run = choose("search_subspaces", backend, values, k=k, subspace_dim=bases.shape[2])
    return run(values, centers, bases, bias, k, with_log_total, precision)
