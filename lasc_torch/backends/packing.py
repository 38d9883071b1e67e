"""How an op takes images of any sizes: all pixels end to end, and the sizes `[C, H, W, C, H, W, ...]`."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

Shape = tuple[int, int, int]
"""An image's channels, height and width."""


class PackedImages(Sequence[Tensor]):
    """A list of images that lie end to end already. An op then costs the host nothing for each of them."""

    def __init__(self, pixels: Tensor, shapes: Sequence[Shape]) -> None:
        self.pixels = pixels
        self.shapes = shapes
        self._starts = list(accumulate(map(math.prod, shapes), initial=0))

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        if isinstance(places, int):
            return self.pixels[self._starts[places] : self._starts[places + 1]].view(self.shapes[places])
        if places.step != 1 or not places:
            return [self[place] for place in places]
        return PackedImages(
            self.pixels[self._starts[places.start] : self._starts[places.stop]], self.shapes[index]
        )


def shapes_of(images: Tensor | Sequence[Tensor]) -> Sequence[Shape]:
    """Each image's shape."""
    if isinstance(images, PackedImages):
        return images.shapes
    shapes: Any = (
        [images.shape[1:]] * len(images) if isinstance(images, Tensor) else [each.shape for each in images]
    )
    return shapes


def packed(images: Tensor | Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    """The pixels, in uint8 if all are and else in float32, and the sizes."""
    sizes = [size for shape in shapes_of(images) for size in shape]
    if isinstance(images, PackedImages):
        images = images.pixels
    parts = [part.detach().flatten() for part in ([images] if isinstance(images, Tensor) else images)]
    if any(part.dtype != torch.uint8 for part in parts):
        parts = [as_floats(part) for part in parts]
    return parts[0] if len(parts) == 1 else torch.cat(parts), sizes


def as_shapes(sizes: Sequence[int]) -> list[Shape]:
    """Each image's shape."""
    return list(zip(sizes[::3], sizes[1::3], sizes[2::3], strict=True))


def unpacked(pixels: Tensor, sizes: Sequence[int]) -> PackedImages:
    """The reverse of `packed`."""
    return PackedImages(pixels, as_shapes(sizes))


def as_floats(pixels: Tensor) -> Tensor:
    """From uint8 or any floats to float32 in [0, 1]."""
    return pixels.float() / 255 if pixels.dtype == torch.uint8 else pixels.float()


def empty_descriptors(
    pixels: Tensor, n_rows: int, dim: int, chosen: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Room for `n_rows` descriptors and their positions, or for the chosen ones alone."""
    values = pixels.new_empty(n_rows if chosen is None else chosen.shape[0], dim, dtype=torch.float32)
    return values, values.new_empty(values.shape[0], 2)
