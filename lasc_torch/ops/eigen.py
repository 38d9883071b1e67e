"""The leading eigenvectors of symmetric matrices."""

from collections.abc import Callable

import torch
from torch import Tensor


def with_fixed_signs(vectors: Tensor) -> Tensor:
    """Make each column's largest entry positive: solvers differ by device in the sign they give."""
    largest = vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True))
    return vectors * torch.where(largest < 0, -1, 1)


def top_eigen(matrices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest eigenvalues, descending, and their eigenvectors as columns."""
    values, vectors = torch.linalg.eigh(matrices)
    kept = slice(values.shape[-1] - count, None)
    return values[..., kept].flip(-1), with_fixed_signs(vectors[..., kept].flip(-1))


def top_eigen_iteratively(
    multiply: Callable[[Tensor], Tensor], start: Tensor, count: int, n_iter: int
) -> tuple[Tensor, Tensor]:
    """`top_eigen` of a positive semi-definite operator, by subspace iteration from `start`."""
    basis = torch.linalg.qr(start).Q
    for _ in range(n_iter):
        basis = torch.linalg.qr(multiply(basis)).Q
    values, rotation = top_eigen((basis.mT @ multiply(basis)).double(), count)
    return values, with_fixed_signs(basis @ rotation.to(basis.dtype))
