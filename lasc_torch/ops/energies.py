"""How much of each descriptor lies inside its chosen subspaces, or outside them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op, needs_gradient
from lasc_torch.ops.project import project


def energies(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    *,
    residual: bool,
    backend: str = "auto",
    precision: str = "float32",
) -> Tensor:
    """Compute `|z|^2`, with `z = U^T (y - mu)`, in each descriptor's own subspaces. It is differentiable.

    Args:
        values: Descriptors, `(N, D)`.
        indices: Each one's subspaces, `(N, k)`.
        centers: `(M, D)`.
        bases: `(M, D, p)`.
        residual: Give the squared distance from the subspace instead, `|y - mu|^2 - |z|^2`.

    Returns:
        The energies, `(N, k)`. None is negative.

    Example:
        >>> point = torch.tensor([[3.0, 4.0]])
        >>> the_x_axis = torch.zeros(1, 2), torch.tensor([[[1.0], [0.0]]])
        >>> energies(point, torch.tensor([[0]]), *the_x_axis, residual=True)
        tensor([[16.]])
    """
    if not (needs_gradient(values, centers, bases) or torch.compiler.is_exporting()):
        return energies_op(values, indices, centers, bases, residual, backend, precision)
    # A residual is a small difference of two energies, for which bytes are too coarse.
    precision = "float32" if residual and precision == "int8" else precision
    inside = project(values, indices, centers, bases, backend=backend, precision=precision).square().sum(2)
    if not residual:
        return inside
    if torch.compiler.is_exporting():
        whole = -portable.center_scores(values, centers).gather(1, indices)
    else:
        whole = (F.embedding(indices, centers) - values[:, None]).square().sum(2)
    return (whole - inside).clamp(min=0)


def _fake(values: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return values.new_empty(indices.shape)


@custom_op("energies", _fake)
def energies_op(
    values: Tensor,
    indices: Tensor,
    centers: Tensor,
    bases: Tensor,
    residual: bool,
    backend: str,
    precision: str,
) -> Tensor:
    run = choose("energies", backend, values, subspace_dim=bases.shape[2])
    return run(values, indices, centers, bases, residual, precision)
