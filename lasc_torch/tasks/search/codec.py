"""Affine subspaces as a codec: a token is its nearest subspace, and two bits for each coordinate there."""

import math
import warnings
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch._support.registration import register
from lasc_torch._support.settings import settings_of
from lasc_torch.backends.devices import add_rows
from lasc_torch.bags import Bags
from lasc_torch.dictionary.kmeans import SmallClustersWarning
from lasc_torch.dictionary.subspaces import AffineSubspaces
from lasc_torch.learning.precision import full_precision
from lasc_torch.ops.eigen import principal_axes
from lasc_torch.ops.project import project, project_backward_op
from lasc_torch.ops.search_centers import search_centers

MOST_SIDE = 16
_MOST_DIM = 128
_MOST_SUBSPACES = 64
_MOST_COORDINATES = 64
MOST_BYTES = MOST_SIDE**2 * (1 + _MOST_COORDINATES // 4)
_LEAST_TOKENS_IN_A_SUBSPACE = 128
_EMPTY = 255
_WHITENING_RIDGE = 0.1
# Max's quantiser of a Gaussian to four even levels has this step, in deviations.
_STEP = 0.9957


@register
class TokenCodec(nn.Module):
    """Turns a bag into a square of tokens, and those into a few bytes each.

    A token is the mean descriptor in one cell of the image, whitened, in up to 128 dimensions and of length
    1. An empty cell's is zero. A transformer's 16 x 16 patches are a cell each.

    Args:
        in_features: The descriptors' dimension, D.
        side: The cells along each side.
        n_subspaces: The dictionary's size.

    Example:
        >>> bags = Bags.from_maps(torch.randn(40, 384, 16, 16))
        >>> codec = TokenCodec.fitted(bags.values, 16, seed=0)
        >>> packed = codec.pack(codec.tokens(bags))
        >>> packed.shape, codec.unpack(packed).shape
        (torch.Size([40, 4352]), torch.Size([40, 256, 128]))
    """

    mean: Tensor
    whitening: Tensor
    centers: Tensor
    bases: Tensor
    steps: Tensor
    """Between the four levels of each coordinate."""
    _shifts: Tensor

    def __init__(self, in_features: int, side: int, n_subspaces: int) -> None:
        super().__init__()
        self.in_features = checks.integer("in_features", in_features, 1, 2**16)
        self.side = checks.integer("side", side, 1, MOST_SIDE)
        self.n_subspaces = checks.integer("n_subspaces", n_subspaces, 1, _MOST_SUBSPACES)
        self.dim = min(in_features, _MOST_DIM)
        self._p = min(self.dim, _MOST_COORDINATES)
        self.n_bytes = side**2 * (1 + math.ceil(self._p / 4))
        self.register_buffer("mean", torch.zeros(in_features))
        self.register_buffer("whitening", torch.zeros(in_features, self.dim))
        self.register_buffer("centers", torch.zeros(n_subspaces, self.dim))
        self.register_buffer("bases", torch.zeros(n_subspaces, self.dim, self._p))
        self.register_buffer("steps", torch.ones(n_subspaces, self._p))
        self.register_buffer("_shifts", torch.arange(0, 8, 2, dtype=torch.uint8)[:, None], persistent=False)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments by name."""
        return settings_of(self)

    @classmethod
    @torch.no_grad()
    def fitted(cls, points: Tensor, side: int, seed: int) -> Self:
        """A codec for cells whose means are like these, `(N, D)`, on their device."""
        size = max(1, min(_MOST_SUBSPACES, len(points) // _LEAST_TOKENS_IN_A_SUBSPACE))
        codec = cls(points.shape[1], side, size).to(points.device)
        mean, axes = (each.float() for each in principal_axes(points, codec.dim))
        variances = ((points - mean) @ axes).square().mean(0)
        variances += _WHITENING_RIDGE * variances.mean()
        codec.mean.copy_(mean)
        codec.whitening.copy_(axes * torch.where(variances > 0, variances / variances[0], 1).rsqrt())
        subspaces = AffineSubspaces(codec.dim, size, codec._p, trainable=False).to(points.device)
        with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
            subspaces.fit(codec._whitened(points), seed, "torch", shrinkage=8.0, refine=0)
        codec.centers, codec.bases = subspaces.centers, subspaces.bases
        codec.steps = _STEP * subspaces.variances.sqrt()
        return codec

    @full_precision()
    def tokens(self, bags: Bags) -> Tensor:
        """Each bag's tokens, row by row: `(B, side * side, dim)`."""
        if set(bags.grids or [None]) == {((self.side, self.side),)}:
            return self._whitened(bags.values.float()).unflatten(0, (len(bags), -1))
        means, is_filled = cell_means(bags, self.side)
        return self._whitened(means).mul_(is_filled[:, :, None])

    @full_precision()
    def pack(self, tokens: Tensor) -> Tensor:
        """From tokens to `(B, n_bytes)`. A token's first byte is its subspace, or 255 for an empty cell."""
        values = tokens.flatten(0, 1)
        nearest = search_centers(values, self.centers, 1).indices
        z = project(values, nearest, self.centers, self.bases)[:, 0]
        levels = z.div_(self.steps.index_select(0, nearest[:, 0])).add_(2).clamp_(0, 3).byte()
        levels = F.pad(levels, (0, -self._p % 4)) if self._p % 4 else levels
        fours = (levels.unflatten(1, (4, -1)) << self._shifts).sum(1, dtype=torch.uint8)
        numbers = nearest.byte().where(values.any(1, keepdim=True), _EMPTY)
        return torch.cat([numbers, fours], 1).view(len(tokens), -1)

    @full_precision()
    def unpack(self, packed: Tensor) -> Tensor:
        """From `(B, n_bytes)` to tokens."""
        rows = packed.unflatten(1, (self.side**2, -1)).flatten(0, 1)
        nearest = rows[:, 0].long().clamp_(max=self.n_subspaces - 1)
        levels = ((rows[:, None, 1:] >> self._shifts) & 3).flatten(1)[:, : self._p]
        z = self.steps.index_select(0, nearest).mul_(levels - 1.5)[:, None]
        values = self.centers.index_select(0, nearest)
        # The way back from coordinates to descriptors is the gradient of `project`.
        frames = nearest[:, None], self.centers, self.bases
        values += project_backward_op(z, values, *frames, True, False, "auto", "float32")[0]
        lengths = values.norm(dim=1, keepdim=True).masked_fill_(rows[:, :1] == _EMPTY, math.inf)
        return values.div_(lengths).view(len(packed), self.side**2, self.dim)

    def _whitened(self, descriptors: Tensor) -> Tensor:
        return F.normalize((descriptors - self.mean) @ self.whitening, dim=-1)


def cell_means(bags: Bags, side: int) -> tuple[Tensor, Tensor]:
    """The mean descriptor in each cell of each image, `(B, side * side, D)`, and whether it has any."""
    values = bags.values.float()
    assert bags.xy is not None
    x, y = (bags.xy * side).long().clamp_(0, side - 1).unbind(1)
    rows = torch.arange(len(values), device=values.device)
    cells = (torch.searchsorted(bags.offsets[1:], rows, right=True) * side + y) * side + x
    counts = values.new_zeros(len(bags) * side**2)
    sums = values.new_zeros(len(counts), values.shape[1])
    add_rows(sums, cells, values)
    add_rows(counts, cells, torch.ones_like(values[:, 0]))
    return (sums / counts.clamp(min=1)[:, None]).view(len(bags), side**2, -1), counts.view(len(bags), -1) > 0
