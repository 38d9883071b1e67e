"""Scores and coordinates of descriptors `(N, D)` in a dictionary: centres `(M, D)`, bases `(M, D, p)`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.ops.portable.tiles import Tiles

_COORDINATES_AT_A_TIME = 512


def center_scores(values: Tensor, centers: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """`-scale |y - mu|^2` for every descriptor and centre, `(N, M)`."""
    origin = centers.detach().mean(0)
    values = values - origin
    centers = centers - origin
    squares = values.square().sum(1, keepdim=True) + centers.square().sum(1)
    return (2 * values @ centers.T - squares) * scale


def subspace_scores(values: Tensor, centers: Tensor, bases: Tensor, bias: Tensor | None) -> Tensor:
    """Every descriptor's score in every subspace, `(N, M)`, as `search_subspaces` defines it."""
    origin = centers.detach().mean(0)
    shifted = values - origin
    shifts = ((centers - origin)[:, None] @ bases).squeeze(1)
    n_subspaces = max(1, _COORDINATES_AT_A_TIME // bases.shape[2])
    parts = []
    for some_bases, some_shifts in zip(bases.split(n_subspaces), shifts.split(n_subspaces), strict=True):
        products = shifted @ some_bases.transpose(0, 1).flatten(1)
        z = products.unflatten(1, some_shifts.shape) - some_shifts
        parts.append(z.square().sum(2))
    energies = torch.cat(parts, 1)
    return energies + center_scores(values, centers) if bias is None else bias - energies


def project(values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    """`z = U^T (y - mu)` in the subspaces `indices`, `(N, k, p)`."""
    origin = centers.detach().mean(0)
    tiles = Tiles(indices, len(centers))
    runs = zip(tiles.rows(values - origin), tiles.groups, strict=True)
    about_origin = tiles.by_pair([tiled @ bases.index_select(0, subspaces) for tiled, subspaces in runs])
    return about_origin - F.embedding(indices, ((centers - origin)[:, None] @ bases).squeeze(1))


def project_tiles(tiled: Tensor, subspaces: Tensor, centers: Tensor, bases: Tensor) -> Tensor:
    """z for descriptors `(tiles, TILE, D)`, each tile in its own one of `subspaces`: `(tiles, TILE, p)`."""
    return (tiled - centers.index_select(0, subspaces)[:, None]) @ bases.index_select(0, subspaces)
