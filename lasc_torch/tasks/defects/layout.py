"""Is each thing where it belongs? One affine subspace for each of 8 x 8 cells of the frame.

A cell is described by the mean of its descriptors. Its distance is the least of
`|y - sum(w_i x_i)|^2 + ridge |w|^2` over the good parts' cells `x_i`, all taken from their mean: a
Mahalanobis distance, shrunk as there are far fewer parts than dimensions.
"""

from typing import Self

import torch
from torch import Tensor, nn

from lasc_torch._support.registration import register
from lasc_torch.ops.eigen import top_eigen
from lasc_torch.storage.forms import SettingsForm
from lasc_torch.tasks.defects.maps import gaussian_weights

SIDE = 8
FEWEST_PARTS = 2

_WIDTH_IN_CELLS = 0.3
_MOST_PARTS = 256
_MOST_DIRECTIONS = 48
_RIDGE = 0.3
# A cell that happened to vary little is not trusted to go on so: it takes on this much of the others' spread.
_SHARED_SPREAD = 0.5
# Of a cell's length. In a scene that never moves, a change below this is the light's or the sensor's.
_LEAST_SPREAD = 0.02
_ADDED_RIDGE = 0.5


def cell_means(values: Tensor, xy: Tensor) -> Tensor:
    """From descriptors `(B, N, D)` at `(B or 1, N, 2)` to `(B, 64, D)`, row after row."""
    centers = (torch.arange(SIDE, device=xy.device) + 0.5) / SIDE
    across, down = (
        gaussian_weights(centers, xy[:, None, :, axis], _WIDTH_IN_CELLS / SIDE) for axis in (0, 1)
    )
    weights = (down[:, :, None] * across[:, None]).flatten(1, 2)
    return (weights / weights.sum(2, keepdim=True)) @ values.float()


@register
class Layout(nn.Module):
    """From cells `(B, 64, D)` to their distances `(B, 8, 8)`, which are about 1 for a good part.

    Args:
        mean: Each cell's, `(64, D)`.
        directions: `(64, p, D)`, each the shorter the less the good parts vary along it.
        added: The same, for the parts that were taken in later.
        spread: Each cell's usual squared distance, `(64,)`.
    """

    _form = SettingsForm()
    mean: Tensor
    directions: Tensor
    added: Tensor
    spread: Tensor

    def __init__(self, mean: Tensor, directions: Tensor, added: Tensor, spread: Tensor) -> None:
        super().__init__()
        for name, value in {"mean": mean, "directions": directions, "added": added, "spread": spread}.items():
            self.register_buffer(name, value.contiguous())

    @classmethod
    def of(cls, cells: Tensor) -> Self:
        """Fit on the cells of two or more distinct parts, in a random order."""
        offsets = cells[:_MOST_PARTS].transpose(0, 1)
        n_parts = offsets.shape[1]
        mean = offsets.mean(1)
        offsets = offsets - mean[:, None]
        least = (_LEAST_SPREAD**2 * mean.square().sum(1).mean()).clamp(min=torch.finfo(mean.dtype).eps)
        ridge = _RIDGE * offsets.square().sum(2).mean(1, keepdim=True).clamp(min=least)
        inverses, mixtures = _ridged_eigen(offsets, ridge)
        # Each part's distance from the others, in closed form. The last terms free the mean from the ridge.
        diagonal = (mixtures.square() * inverses[:, None]).sum(2) - 1 / (n_parts * ridge)
        spread = (1 / diagonal - ridge * n_parts / (n_parts - 1)).mean(1).clamp(min=0)
        directions = (mixtures * inverses[:, None].sqrt())[:, :, : min(_MOST_DIRECTIONS, n_parts - 1)].mT
        directions = directions @ offsets
        return cls(mean, directions, directions[:, :0], spread + _SHARED_SPREAD * spread.mean() + least)

    def forward(self, cells: Tensor) -> Tensor:
        offsets = (cells - self.mean).transpose(0, 1)
        squares = offsets.square().sum(2)
        for directions in (self.directions, self.added):
            if directions.shape[1]:
                squares = squares - (offsets @ directions.mT).square().sum(2)
        return (squares.T / self.spread).clamp(min=0).sqrt().unflatten(1, (SIDE, SIDE))

    def with_parts(self, cells: Tensor) -> Self:
        """A layout to which each of these parts is ordinary, and no part is stranger than it was."""
        added = self.added
        for offset in (cells - self.mean)[:, :, None]:
            known = torch.cat([self.directions, added], 1)
            unexplained = offset - offset @ known.mT @ known
            squares = (unexplained @ offset.mT).clamp(min=0)
            spread = self.spread[:, None, None]
            direction = unexplained * (squares > spread) / (squares + _ADDED_RIDGE * spread).sqrt()
            added = torch.cat([added, direction], 1)
        if added.shape[1] > _MOST_DIRECTIONS:
            added = _ridged_eigen(added, added.new_ones(len(added), 1))[1][:, :, :_MOST_DIRECTIONS].mT @ added
        return type(self)(self.mean, self.directions, added, self.spread)


def _ridged_eigen(rows: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """For each cell, the inverse eigenvalues of its rows' products plus its ridge, and the eigenvectors.

    In float32, or without the ridge, LAPACK can give NaN for rows that are zero.
    """
    products = (rows @ rows.mT).double() + ridge.expand(-1, rows.shape[1]).diag_embed()
    energies, mixtures = top_eigen(products, rows.shape[1])
    return (1 / energies).to(rows.dtype), mixtures.to(rows.dtype)
