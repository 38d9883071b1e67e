"""The small grey pictures on which copies are verified. No index stores them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.data.images.image import ImageLike, ImageSettings, UnreadableImageError, in_dtype
from lasc_torch.tasks.search.alignment import SIDE
from lasc_torch.tasks.search.catalog import Entry
from lasc_torch.tasks.search.identity import is_a_file_name

_MOST_BYTES_REMEMBERED = 2**28


class Grey(NamedTuple):
    """A picture from its darkest to its lightest level, in uint8 `(1, H, W)` of up to `SIDE` a side."""

    pixels: Tensor
    side: float
    """That of a square with as many pixels as the picture had."""

    @classmethod
    def of(cls, image: ImageLike, settings: ImageSettings) -> "Grey":
        """Read an image."""
        pixels, (height, width), _ = replace(settings, max_size=2 * SIDE).read(image)
        levels = in_dtype(pixels, torch.float32).mean(0, keepdim=True)
        levels = _resized(levels, [min(SIDE, side) for side in levels.shape[1:]]).cpu()
        levels -= levels.min()
        # Rounding errors must not become a picture.
        return cls(
            (255 * levels / levels.max().clamp(min=1e-3)).round().to(torch.uint8), math.sqrt(height * width)
        )

    def square(self) -> Tensor:
        """Floats from 0 to 1, `(1, SIDE, SIDE)`."""
        return _resized(self.pixels / 255, [SIDE, SIDE])


def _resized(levels: Tensor, size: list[int]) -> Tensor:
    """`ops.resize` would make three channels of them."""
    if list(levels.shape[1:]) == size:
        return levels
    return F.interpolate(levels[None], size, mode="bilinear", antialias=True)[0]


class Remembered(dict[str, Grey]):
    """By key, the greys of images that were given as pixels, and so cannot be read again: 256 MB at most."""

    n_bytes = 0

    def offer(self, images: Iterable[tuple[Entry, ImageLike]], settings: ImageSettings) -> None:
        """Keep those that there is room for."""
        for entry, image in images:
            if (
                not is_a_file_name(entry.name)
                and entry.key not in self
                and self.n_bytes < _MOST_BYTES_REMEMBERED
            ):
                self[entry.key] = grey = Grey.of(image, settings)
                self.n_bytes += grey.pixels.nbytes

    def forget(self, keys: Iterable[str]) -> None:
        """Drop those of removed images."""
        self.n_bytes -= sum(self.pop(key).pixels.nbytes for key in keys if key in self)


class GreyReader:
    """Gives the grey of a name: from its file, from an image that is given again, or as remembered.

    Attributes:
        faults: By their names, why files could not be read.
    """

    def __init__(
        self, given: Mapping[str, ImageLike], remembered: Remembered, settings: ImageSettings
    ) -> None:
        self._given = given
        self._remembered = remembered
        self._settings = settings
        self.faults: dict[str, str] = {}

    def __call__(self, name: str) -> Grey | None:
        if not is_a_file_name(name):
            if name in self._given:
                return Grey.of(self._given[name], self._settings)
            if grey := self._remembered.get(name):
                return grey
            raise ValueError(
                f"{name} was given as pixels, which an index does not store, and may have a copy; "
                "give such images again, as in index.duplicates(images=images)"
            )
        try:
            return Grey.of(name, self._settings)
        except UnreadableImageError as error:
            self.faults[name] = str(error)
            return None
