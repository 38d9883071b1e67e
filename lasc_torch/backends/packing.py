"""How an op takes images of any sizes: all pixels end to end, and the sizes `[C, H, W, C, H, W, ...]`."""

from collections.abc import Sequence

import torch
from torch import Tensor

Shape = tuple[int, int, int]
"""An image's channels, height and width."""


def packed(images: Tensor | Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    """The pixels, in uint8 if all are and else in float32, and the sizes."""
    if isinstance(images, Tensor):
        sizes = list(images.shape[1:]) * len(images)
        parts = [images.detach().flatten()]
    else:
        sizes = [size for image in images for size in image.shape]
        parts = [image.detach().flatten() for image in images]
    if any(part.dtype != torch.uint8 for part in parts):
        parts = [as_floats(part) for part in parts]
    return parts[0] if len(parts) == 1 else torch.cat(parts), sizes


def as_shapes(sizes: Sequence[int]) -> list[Shape]:
    """Each image's shape."""
    return list(zip(sizes[::3], sizes[1::3], sizes[2::3], strict=True))


def as_floats(pixels: Tensor) -> Tensor:
    """From uint8 or any floats to float32 in [0, 1]."""
    return pixels.float() / 255 if pixels.dtype == torch.uint8 else pixels.float()


def empty_descriptors(
    pixels: Tensor, n_rows: int, dim: int, chosen: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Room for `n_rows` descriptors and their positions, or for the chosen ones alone."""
    values = pixels.new_empty(n_rows if chosen is None else chosen.shape[0], dim, dtype=torch.float32)
    return values, values.new_empty(values.shape[0], 2)
