"""The whole second order of LASC's coordinates: the sums of `w z z^T`.

It needs no kernel of its own. A sum of outer products is the gradient of a projection by its basis, so
the kernels of `project_backward` compute it, and those of `project` its gradient.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op
from lasc_torch.ops.project import project, project_backward_op, project_op
from lasc_torch.ops.rows import Rows


def pool_products(
    rows: Rows,
    indices: Tensor,
    weights: Tensor,
    centers: Tensor,
    bases: Tensor,
    *,
    backend: str = "auto",
    precision: str = "float32",
) -> Tensor:
    """Sum `w z z^T` for each whole bag and subspace, with `z = U^T (y - mu)`. It is differentiable.

    Args:
        rows: The descriptors. Their own weights multiply w, and their regions do not count.
        indices: Each one's subspaces, `(N, k)`.
        weights: w in each of those, `(N, k)`.
        centers: `(M, D)`.
        bases: `(M, D, d)`.

    Returns:
        `(bags, M, d, d)`.

    Example:
        >>> rows = Rows(torch.tensor([[1.0, 3.0]]), None, torch.tensor([0]), n_bags=1, n_regions=1)
        >>> the_plane = torch.zeros(1, 2), torch.eye(2)[None]
        >>> pool_products(rows, torch.tensor([[0]]), torch.ones(1, 1), *the_plane)[0, 0]
        tensor([[1., 3.],
                [3., 9.]])
    """
    rows = replace(rows, segments=rows.segments // rows.n_regions, n_regions=1)
    if torch.compiler.is_exporting():
        return portable.pool_products(rows, indices, weights, centers, bases)
    n_subspaces, _, d = bases.shape
    z = project(rows.values, indices, centers, bases, backend=backend, precision=precision)
    groups = rows.segments[:, None] * n_subspaces + indices
    pairs = z.flatten(0, 1), rows.weighted(weights).reshape(-1, 1), groups.reshape(-1, 1)
    sums = sum_products_op(*pairs, rows.n_bags * n_subspaces, backend, precision)
    return sums.view(rows.n_bags, n_subspaces, d, d)


def _fake(z: Tensor, weights: Tensor, groups: Tensor, n_groups: int, *_: Any) -> Tensor:
    return z.new_empty(n_groups, z.shape[1], z.shape[1])


@custom_op("sum_products", _fake)
def sum_products_op(
    z: Tensor, weights: Tensor, groups: Tensor, n_groups: int, backend: str, precision: str
) -> Tensor:
    """From z, `(pairs, d)`, and its weights and groups, `(pairs, 1)`, to `(groups, d, d)`."""
    d = z.shape[1]
    blank = z.new_zeros(n_groups, d), z.new_zeros(n_groups, d, d)
    return project_backward_op((weights * z)[:, None], z, groups, *blank, False, True, backend, precision)[2]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    z, weights, groups = ctx.saved_tensors
    slopes = project_op(z, groups, z.new_zeros(grad.shape[:2]), grad + grad.mT, *ctx.options)[:, 0]
    return weights * slopes, (z * slopes).sum(1, keepdim=True) / 2, None, None, None, None


torch.library.register_autograd(sum_products_op, _backward, setup_context=_save)
