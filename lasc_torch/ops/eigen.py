"""Factorisations of symmetric matrices: leading eigenvectors, and Cholesky's where it barely exists."""

from collections.abc import Callable

import torch
from torch import Tensor

from lasc_torch.ops import scatter

_MOST_RIDGE_TRIES = 12


def with_fixed_signs(vectors: Tensor) -> Tensor:
    """Make each column's largest entry positive: solvers differ by device in the sign they give."""
    largest = vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True))
    return vectors * torch.where(largest < 0, -1, 1)


def top_eigen(matrices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues and their eigenvectors.

    Args:
        matrices: Symmetric, `(..., D, D)`.
        count: How many to keep.

    Returns:
        The eigenvalues, descending, `(..., count)`, and the eigenvectors as columns, `(..., D, count)`.

    Example:
        >>> top_eigen(torch.diag(torch.tensor([1.0, 3.0])), 1)[0]
        tensor([3.])
    """
    values, vectors = torch.linalg.eigh(matrices)
    kept = slice(values.shape[-1] - count, None)
    return values[..., kept].flip(-1), with_fixed_signs(vectors[..., kept].flip(-1))


def principal_axes(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean of `(N, D)` points, `(D,)`, and their `count` directions of most variance, `(D, count)`."""
    mean = scatter.column_means(points)
    return mean, top_eigen(scatter.sum_of_squares(scatter.centered_rows(points, mean)), count)[1]


def top_eigen_iteratively(
    multiply: Callable[[Tensor], Tensor], start: Tensor, count: int, n_iter: int
) -> tuple[Tensor, Tensor]:
    """`top_eigen` of a positive semi-definite operator, by subspace iteration.

    Args:
        multiply: Applies the operator to the columns of `(..., D, width)`.
        start: Random columns, `(..., D, width)`, somewhat more than `count`.
        count: How many to keep.
        n_iter: How often to apply the operator before the eigenvectors are read off.

    Returns:
        As for `top_eigen`, with the eigenvalues in float64.
    """
    basis = torch.linalg.qr(start).Q
    for _ in range(n_iter):
        basis = torch.linalg.qr(multiply(basis)).Q
    values, rotation = top_eigen((basis.mT @ multiply(basis)).double(), count)
    return values, with_fixed_signs(basis @ rotation.to(basis.dtype))


def cholesky_with_least_ridge(matrices: Tensor, ridge: Tensor) -> Tensor:
    """Cholesky's factor of positive semi-definite matrices that rounding may have left indefinite.

    Args:
        matrices: `(..., D, D)`. Their diagonals are overwritten.
        ridge: What to add to the diagonals, `(..., D)`. It grows tenfold until the factor exists.

    Returns:
        The lower triangles, `(..., D, D)`.
    """
    for n_tries in range(_MOST_RIDGE_TRIES):
        matrices.diagonal(dim1=-2, dim2=-1).add_(ridge * 10**n_tries)
        factors, failures = torch.linalg.cholesky_ex(matrices)
        if not failures.any():
            return factors
    raise ValueError("the features are too large to square; scale them down")
