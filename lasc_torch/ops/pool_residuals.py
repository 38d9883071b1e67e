"""VLAD's pooling: the sums of the descriptors about their centres."""

from typing import Any

import torch
from torch import Tensor

from lasc_torch.backends.registry import choose
from lasc_torch.backends.torch import pool_residuals as in_torch
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op, needs_gradient
from lasc_torch.ops.rows import Rows


def pool_residuals(
    rows: Rows, indices: Tensor, weights: Tensor, centers: Tensor, *, backend: str = "auto"
) -> tuple[Tensor, Tensor]:
    """Sum `w (y - mu)` and `w` for each segment and centre. Where a gradient is needed, torch does it.

    Args:
        rows: The descriptors. Their own weights multiply w.
        indices: Each one's centres, `(N, k)`.
        weights: w for each of those, `(N, k)`.
        centers: `(M, D)`.

    Returns:
        The two sums: `(segments, M, D)` and `(segments, M, 1)`.

    Example:
        >>> rows = Rows(torch.tensor([[2.0], [5.0]]), None, torch.tensor([0, 0]), n_bags=1, n_regions=1)
        >>> pool_residuals(rows, torch.tensor([[0], [0]]), torch.ones(2, 1), torch.ones(1, 1))
        (tensor([[[5.]]]), tensor([[[2.]]]))
    """
    if torch.compiler.is_exporting():
        return portable.pool_residuals(rows, indices, weights, centers)
    weights = rows.weighted(weights)
    if needs_gradient(rows.values, weights, centers):
        return in_torch.pool_residuals(rows.values, indices, centers, weights, rows.segments, rows.n_segments)
    return pool_residuals_op(rows.values, indices, centers, weights, rows.segments, rows.n_segments, backend)


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    values, _, centers, _, _, n_segments, _ = arguments
    n_centers, dim = centers.shape
    return values.new_empty(n_segments, n_centers, dim), values.new_empty(n_segments, n_centers, 1)


@custom_op("pool_residuals", _fake)
def pool_residuals_op(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    weights: Tensor,
    segments: Tensor,
    n_segments: int,
    backend: str,
) -> tuple[Tensor, Tensor]:
    run = choose("pool_residuals", backend, values)
    return run(values, indices, centers, weights, segments, n_segments)
