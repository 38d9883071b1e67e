"""Bring images to one shape, one at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.packing import as_floats, unpacked


def resize(pixels: Tensor, sizes: list[int], height: int, width: int) -> Tensor:
    def resized(image: Tensor) -> Tensor:
        if image.shape[2:] == (height, width):
            return image
        return F.interpolate(image, (height, width), mode="bilinear", antialias=True)

    return torch.cat(
        [resized(as_floats(image[None])).expand(-1, 3, -1, -1) for image in unpacked(pixels, sizes)]
    )
