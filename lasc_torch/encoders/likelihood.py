"""The paper's likelihood, eq. 15, and a cheap guess at which subspaces it will favour."""

import math

import torch
from torch import Tensor

from lasc_torch.ops.search_affine import search_affine

_SHORTEST_LIST = 24
_SHARE_LISTED = 3 / 32
# Some of an offset from the centre lies outside the subspace, where the likelihood does not count it.
_SHARE_INSIDE = 0.7


def as_energies(bases: Tensor, log_variances: Tensor) -> tuple[Tensor, Tensor]:
    """The bases and the bias with which the log-likelihood is `bias - |z|^2`."""
    return bases * ((-log_variances / 2).exp() * math.sqrt(0.5))[:, None], -log_variances.sum(1) / 2


def shortlist_length(size: int, dim: int, p: int, k: int) -> int | None:
    """How many of `size` subspaces `shortlist` must name to hold about 99% of the winners on SIFT.

    None stands for all. Where p is far from half the dimension, the distance foretells too little.
    """
    length = max(_SHORTEST_LIST, 2 * k, math.ceil(_SHARE_LISTED * size))
    return length if length < size and dim / 4 <= p <= 3 * dim / 4 else None


@torch.no_grad()
def shortlist(values: Tensor, centers: Tensor, log_variances: Tensor, count: int, backend: str) -> Tensor:
    """Each descriptor's `count` likeliest subspaces, `(N, count)`, if each were as wide in every direction.

    That takes one product for a subspace, as the nearest centres do, but knows that a wide subspace
    wins from farther away.
    """
    variances = log_variances.exp()
    origin = centers.mean(0)
    unit = ((centers - origin).square().sum(1) + variances.sum(1)).mean().sqrt()
    y = (values - origin).div_(unit)
    mu = (centers - origin) / unit
    precisions = _SHARE_INSIDE * unit.square() / (2 * variances.mean(1))
    slopes = torch.cat([2 * precisions[:, None] * mu, -precisions[:, None]], 1)
    intercepts = -log_variances.sum(1) / 2 - precisions * mu.square().sum(1)
    with_length = torch.cat([y, torch.linalg.vector_norm(y, dim=1, keepdim=True).square()], 1)
    return search_affine(with_length, slopes, intercepts, count, backend=backend)[1]
