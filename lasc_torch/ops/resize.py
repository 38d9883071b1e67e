"""Bring a batch of images to one shape, whatever their sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch.backends.packing import packed
from lasc_torch.backends.registry import choose
from lasc_torch.ops.definition import custom_op


def resize(images: Sequence[Tensor], height: int, width: int, *, backend: str = "auto") -> Tensor:
    """Resize as torch's bilinear `interpolate` does with `antialias`. No gradient reaches the pixels.

    Args:
        images: Each `(1|3, H, W)`, in uint8 or in floats from 0 to 1, all on one device.

    Returns:
        Floats from 0 to 1, `(B, 3, height, width)`.

    Example:
        >>> resize([torch.rand(3, 13, 17), torch.rand(1, 4, 5)], 8, 6).shape
        torch.Size([2, 3, 8, 6])
    """
    return resize_op(*packed(images), height, width, backend)


def _fake(pixels: Tensor, sizes: list[int], height: int, width: int, backend: str) -> Tensor:
    return pixels.new_empty(len(sizes) // 3, 3, height, width, dtype=torch.float32)


@custom_op("resize", _fake)
def resize_op(pixels: Tensor, sizes: list[int], height: int, width: int, backend: str) -> Tensor:
    return choose("resize", backend, pixels, dtype=torch.float32)(pixels, sizes, height, width).contiguous()
