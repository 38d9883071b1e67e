"""A first look at an image: how large, bright and blank is it?"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_TILE_SIDE = 16
# The change from pixel to pixel, of a range of 1, below which dense SIFT too gives zeros.
_LEAST_GRADIENT = 0.005
_LEAST_COLOR = 2.5 / 255


class Glance(NamedTuple):
    """What one image looks like, once it is loaded. Levels run from 0 for black to 1 for white."""

    height: int
    width: int
    brightness: float
    """The mean level."""
    peak: float
    """The highest level."""
    contrast: float
    """The highest level less the lowest, in the channel where that is largest."""
    blankness: float
    """The share of its 16 x 16 tiles in which next to nothing changes."""
    has_color: bool
    """Whether its channels differ by more than the rounding of a grey picture would make them."""


def glance(pixels: Tensor) -> Glance:
    """Measure one `(1|3, H, W)` image, in uint8 or in floats."""
    white = 255 if pixels.dtype == torch.uint8 else 1
    channels = pixels.flatten(1)
    highest = channels.amax(1) / white
    lowest = channels.amin(1) / white
    grey = pixels.sum(0, keepdim=True, dtype=torch.float32) / (len(pixels) * white)
    color = (pixels.amax(0) - pixels.amin(0)).max() / white
    measures = torch.stack([grey.mean(), highest.max(), (highest - lowest).max(), _blankness(grey), color])
    brightness, peak, contrast, blankness, most_color = measures.tolist()
    _, height, width = pixels.shape
    return Glance(height, width, brightness, peak, contrast, blankness, most_color > _LEAST_COLOR)


def _blankness(grey: Tensor) -> Tensor:
    if min(grey.shape[1:]) < 4:
        return grey.new_ones(())
    # Halving the image smooths it about as SIFT does, and leaves a quarter of the work.
    half = F.avg_pool2d(grey, 2)
    down = half[:, 1:, 1:] - half[:, :-1, 1:]
    across = half[:, 1:, 1:] - half[:, 1:, :-1]
    gradient = (down.square_() + across.square_()).sqrt_() / 2
    tiles = F.avg_pool2d(gradient, _TILE_SIDE // 2, ceil_mode=True)
    return (tiles < _LEAST_GRADIENT).float().mean()
