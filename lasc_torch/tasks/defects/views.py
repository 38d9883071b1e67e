"""How a frame is shown to the network: only its region, and in tiles where it is too large to squeeze."""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support.registration import register
from lasc_torch.features.base import Features
from lasc_torch.ops.positions import map_positions
from lasc_torch.storage.forms import SettingsForm

# Of a tile's side. So much at each edge is seen beside padding, and is taken from the neighbour.
_MARGIN = 1 / 8
# With less of the squeezed frame in a descriptor, wide and faint defects pass; with more, tiny ones do.
_SQUEEZED_SHARE = 1 / 3
_TILES_AT_ONCE = {"cpu": 4, "cuda": 64}
_BACKGROUND = 0.5
# A pixel that resizing has mixed with more of the background than this is background.
_MOST_MIXED = 0.02


@register
class View(Features):
    """An extractor's descriptors of a frame.

    Args:
        features: The extractor.
        tiled: Describe every pixel, in overlapping tiles of the network's size, and give one map of all. It
            is mixed with the squeezed frame's.
        region: Booleans `(h, w)`, which are stretched to each frame. All else is painted grey, so that
            nothing there reaches a descriptor.
    """

    _form = SettingsForm()
    region: Tensor | None

    def __init__(self, features: Features, tiled: bool, region: Tensor | None) -> None:
        super().__init__()
        self.features = features
        self.tiled = tiled
        self.register_buffer("region", region)
        self.out_features = features.out_features
        if tiled:
            self._side, self._cells = _tile_of(features)
            self._step = self._side // self._cells

    def prepare(self, images: Tensor) -> Tensor:
        if not self.tiled:
            return self.features.prepare(images)
        shape = [max(self._cells, round(side / self._step)) * self._step for side in images.shape[2:]]
        return images if list(images.shape[2:]) == shape else F.interpolate(images, shape, mode="bilinear")

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.region is not None:
            images = _BACKGROUND + (images - _BACKGROUND) * self._inside(self.region, images)
        if not self.tiled:
            return self.features.describe(images)
        fine = self._stitched(images).permute(0, 3, 1, 2)
        squeezed = F.interpolate(self._squeezed(images), fine.shape[2:], mode="bilinear")
        mixed = fine.mul_(1 - _SQUEEZED_SHARE).add_(squeezed, alpha=_SQUEEZED_SHARE)
        return mixed.flatten(2).mT, map_positions(mixed)

    def grids(self, height: int, width: int) -> list[tuple[int, int]] | None:
        if self.tiled:
            return [(height // self._step, width // self._step)]
        return self.features.grids(height, width)

    def _prepared_by_shape(self, images: Sequence[Tensor]) -> list[tuple[list[int], Tensor]]:
        return super()._prepared_by_shape(images) if self.tiled else self.features._prepared_by_shape(images)

    def check_region(self, height: int, width: int) -> None:
        """Refuse a region of which little is left when frames of this size are resized."""
        if self.region is not None:
            frame = self.prepare(torch.zeros(1, 3, height, width, device=self.region.device))
            if self._inside(self.region, frame).mean() < self.region.float().mean() / 4:
                raise ValueError("the region is too thin for the network to see into; make it wider")

    def _inside(self, region: Tensor, images: Tensor) -> Tensor:
        shares = F.interpolate(region[None, None].float(), images.shape[2:], mode="bilinear", antialias=True)
        return (1 - (1 - shares) / _MOST_MIXED).clamp(0, 1)

    def _squeezed(self, images: Tensor) -> Tensor:
        """`(B, D, rows, columns)`."""
        prepared = self.features.prepare(images)
        grids = self.features.grids(*prepared.shape[2:])
        assert grids
        return self.features.describe(prepared)[0].unflatten(1, grids[0]).permute(0, 3, 1, 2)

    def _stitched(self, images: Tensor) -> Tensor:
        """`(B, rows, columns, D)`."""
        down, across = (tile_spans(side // self._step, self._cells) for side in images.shape[2:])
        tiles = [
            images.narrow(2, top * self._step, self._side).narrow(3, left * self._step, self._side)
            for (top, _), (left, _) in product(down, across)
        ]
        at_once = len(tiles)
        if not torch.compiler.is_compiling():
            at_once = max(1, _TILES_AT_ONCE.get(images.device.type, 1) // len(images))
        maps: list[Tensor] = []
        for first in range(0, len(tiles), at_once):
            some = tiles[first : first + at_once]
            values, _ = self.features.describe(self.features.prepare(torch.stack(some, 1).flatten(0, 1)))
            maps += values.reshape(-1, len(some), self._cells, self._cells, self.out_features).unbind(1)
        in_order = iter(maps)
        strips = [torch.cat([next(in_order)[:, rows, kept] for _, kept in across], 2) for _, rows in down]
        return torch.cat(strips, 1)

    def extra_repr(self) -> str:
        return f"tiled={self.tiled}"


def tile_spans(length: int, side: int) -> list[tuple[int, slice]]:
    """The fewest tiles that cover a row of cells with their margins: where each starts, and what it gives.

    Example:
        >>> tile_spans(56, 32)
        [(0, slice(0, 28, None)), (24, slice(4, 32, None))]
    """
    n_seams = math.ceil((length - side) / (side - 2 * int(_MARGIN * side)))
    starts = [0, *(seam * (length - side) // n_seams for seam in range(1, n_seams + 1))]
    seams = [0, *((first + side + second) // 2 for first, second in pairwise(starts)), length]
    spans = zip(starts, pairwise(seams), strict=True)
    return [(start, slice(low - start, high - start)) for start, (low, high) in spans]


def without_view(features: Features) -> Features:
    """The extractor that does the work."""
    return features.features if isinstance(features, View) else features


def _tile_of(features: Features) -> tuple[int, int]:
    """A tile's side in pixels and in cells."""
    sizes: Sequence[int] = getattr(features, "sizes", ())
    grids = features.grids(sizes[0], sizes[0]) if len(sizes) == 1 else None
    if grids and sizes[0] % grids[0][0] == 0:
        return sizes[0], grids[0][0]
    raise ValueError(
        "full_resolution needs a Backbone of one size, which its map's side divides, such as sizes=(256,); "
        "other features see every pixel with max_size=None"
    )
