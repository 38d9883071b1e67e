"""A first look at images, one at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.packing import as_floats, unpacked

N_MEASURES = 7
# The change from pixel to pixel, of a range of 1, below which dense SIFT too gives zeros.
LEAST_GRADIENT = 0.005
_TILE_SIDE = 16
# Scaling down smears a hot pixel, but not so far.
EXTENT_STEP = 3


def glance(pixels: Tensor, sizes: list[int]) -> Tensor:
    return torch.stack([_measures(image) for image in unpacked(pixels, sizes)])


def _measures(pixels: Tensor) -> Tensor:
    white = 255 if pixels.dtype == torch.uint8 else 1
    channels = pixels.flatten(1)
    highest = channels.amax(1) / white
    lowest = channels.amin(1) / white
    grey = pixels.sum(0, keepdim=True, dtype=torch.float32) / (len(pixels) * white)
    color = (pixels.amax(0) - pixels.amin(0)).max() / white
    ends = (end.view(()) for end in extent(pixels))
    return torch.stack([grey.mean(), highest.max(), (highest - lowest).max(), _blankness(grey), color, *ends])


def _blankness(grey: Tensor) -> Tensor:
    if min(grey.shape[1:]) < 4:
        return grey.new_ones(())
    # Halving the image smooths it about as SIFT does, and leaves a quarter of the work.
    half = F.avg_pool2d(grey, 2)
    down = half[:, 1:, 1:] - half[:, :-1, 1:]
    across = half[:, 1:, 1:] - half[:, 1:, :-1]
    gradient = (down.square_() + across.square_()).sqrt_() / 2
    tiles = F.avg_pool2d(gradient, _TILE_SIDE // 2, ceil_mode=True)
    return (tiles < LEAST_GRADIENT).float().mean()


def extent(pixels: Tensor, no_data: float | None = None) -> tuple[Tensor, Tensor]:
    """The lowest and the highest level of `(..., 1|3, H, W)`, each `(..., 1, 1, 1)`.

    A level counts if two neighbours on a coarse grid reach it. So a hot pixel does not, and a small mark on a
    plain ground does, which no percentile would tell apart. Nor does one within `no_data` of black or white.
    An exported graph runs this too, so it keeps to operators which ONNX has.
    """
    is_small = min(pixels.shape[-2:]) <= EXTENT_STEP
    grid = as_floats(pixels if is_small else pixels[..., ::EXTENT_STEP, ::EXTENT_STEP])

    def highest(levels: Tensor) -> Tensor:
        levels = levels.masked_fill(levels > 1 - no_data, 0) if no_data else levels
        if is_small:
            return levels.amax((-3, -2, -1), keepdim=True)
        down = levels[..., 1:, :].minimum(levels[..., :-1, :]).amax((-3, -2, -1), keepdim=True)
        across = levels[..., 1:].minimum(levels[..., :-1]).amax((-3, -2, -1), keepdim=True)
        return down.maximum(across)

    return 1 - highest(1 - grid), highest(grid)
