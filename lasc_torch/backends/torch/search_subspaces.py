"""The k best subspaces, by projecting each tile of descriptors on a few subspaces at a time."""

import torch
from torch import Tensor

from lasc_torch.backends.torch.tiles import best_of_each_row

_DIRECTIONS_AT_ONCE = 1024


def search_subspaces(
    values: Tensor,
    centers: Tensor,
    bases: Tensor,
    bias: Tensor | None,
    k: int,
    with_log_total: bool,
    precision: str,
) -> tuple[Tensor, Tensor]:
    n_subspaces, dim, p = bases.shape
    origin = centers.mean(0)
    centers = centers - origin
    step = p * max(1, _DIRECTIONS_AT_ONCE // p)
    directions = bases.mT.flatten(0, 1).split(step)
    shifts = (-centers[:, None] @ bases).flatten().split(step)
    center_energies = centers.square().sum(1)

    def score(tile: Tensor) -> Tensor:
        tile = tile - origin
        lengths = []
        for some_directions, some_shifts in zip(directions, shifts, strict=True):
            z = torch.addmm(some_shifts, tile, some_directions.T)
            lengths.append(torch.linalg.vector_norm(z.unflatten(1, (-1, p)), dim=2))
        energies = torch.cat(lengths, 1).square_()
        if bias is not None:
            return bias - energies
        # |y|^2 is the same in every subspace, and so is left out of the residual.
        return energies.addmm_(tile, centers.T, alpha=2).sub_(center_energies)

    _, indices, log_totals = best_of_each_row(values, score, max(step, n_subspaces, dim), k, with_log_total)
    return indices, log_totals
