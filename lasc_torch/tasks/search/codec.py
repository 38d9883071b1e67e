"""Affine subspaces as a codec: a token is its nearest subspace, and two bits for each coordinate there."""

import math
import warnings
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch._support.registration import register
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
_LEAST_TOKENS_IN_A_SUBSPACE = 128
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
        self.dictionary = AffineSubspaces(self.dim, n_subspaces, self._p, trainable=False)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments by name."""
        return {"in_features": self.in_features, "side": self.side, "n_subspaces": self.n_subspaces}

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
        with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
            codec.dictionary.fit(codec._whitened(points), seed, "torch", shrinkage=8.0, refine=0)
        return codec

    @full_precision()
    def tokens(self, bags: Bags) -> Tensor:
        """Each bag's tokens, row by row: `(B, side * side, dim)`."""
        means, is_filled = cell_means(bags, self.side)
        return self._whitened(means) * is_filled[:, :, None]

    @full_precision()
    def pack(self, tokens: Tensor) -> Tensor:
        """From tokens to `(B, n_bytes)`. A token's first byte is its subspace, from 1, or 0 for none."""
        values, dictionary = tokens.flatten(0, 1), self.dictionary
        nearest = search_centers(values, dictionary.centers, 1).indices
        in_steps = project(values, nearest, dictionary.centers, dictionary.bases / self._steps())[:, 0]
        levels = F.pad(in_steps.floor_().clamp_(-2, 1).add_(2).byte(), (0, -self._p % 4))
        fours = (levels.unflatten(1, (4, -1)) << self._shifts()).sum(1, dtype=torch.uint8)
        numbers = (nearest + 1) * values.any(1, keepdim=True)
        return torch.cat([numbers.byte(), fours], 1).view(len(tokens), -1)

    @full_precision()
    def unpack(self, packed: Tensor) -> Tensor:
        """From `(B, n_bytes)` to tokens."""
        rows, dictionary = packed.reshape(len(packed) * self.side**2, -1), self.dictionary
        # The bytes may come from a damaged file.
        nearest = (rows[:, :1].long() - 1).clamp_(0, self.n_subspaces - 1)
        levels = ((rows[:, None, 1:] >> self._shifts()) & 3).flatten(1)[:, None, : self._p]
        values = dictionary.centers.index_select(0, nearest[:, 0])
        # The way back from coordinates to descriptors is the gradient of `project`.
        frames = dictionary.centers, dictionary.bases * self._steps()
        values += project_backward_op(levels - 1.5, values, nearest, *frames, True, False, "auto", "float32")[
            0
        ]
        lengths = values.norm(dim=1, keepdim=True).clamp_(min=1e-12)
        return values.mul_((rows[:, :1] > 0) / lengths).view(len(packed), -1, self.dim)

    def _whitened(self, descriptors: Tensor) -> Tensor:
        return F.normalize((descriptors - self.mean) @ self.whitening, dim=-1)

    def _steps(self) -> Tensor:
        return (self.dictionary.log_variances[:, None] / 2).exp_().mul_(_STEP)

    def _shifts(self) -> Tensor:
        return torch.arange(0, 8, 2, dtype=torch.uint8, device=self.mean.device)[:, None]


def cell_means(bags: Bags, side: int) -> tuple[Tensor, Tensor]:
    """The mean descriptor in each cell of each image, `(B, side * side, D)`, and whether it has any."""
    values = bags.values.float()
    if set(bags.grids or [None]) == {((side, side),)}:
        means = values.reshape(len(bags), side**2, -1)
        return means, means.new_ones(means.shape[:2], dtype=torch.bool)
    assert bags.xy is not None
    x, y = (bags.xy * side).long().clamp_(0, side - 1).unbind(1)
    rows = torch.arange(len(values), device=values.device)
    cells = (torch.searchsorted(bags.offsets[1:], rows, right=True) * side + y) * side + x
    sums, counts = (
        values.new_zeros(len(bags) * side**2, values.shape[1]),
        values.new_zeros(len(bags) * side**2),
    )
    add_rows(sums, cells, values)
    add_rows(counts, cells, torch.ones_like(values[:, 0]))
    return (sums / counts.clamp(min=1)[:, None]).view(len(bags), side**2, -1), counts.view(len(bags), -1) > 0
