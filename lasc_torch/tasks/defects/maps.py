"""From descriptors to heat: their distances to a dictionary of subspaces, spread over the image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.bags import Bags
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.base import Features
from lasc_torch.tasks.export.modules import ImageModule, frozen_copy

_BLUR_IN_STEPS = 0.75
_MOST_CELLS_A_SIDE = 256
_BLANK_HEAT = 2
# Smaller weights change nothing, and as denormals they would slow a CPU.
_LEAST_LOG_WEIGHT = -30.0
_TINY = torch.finfo(torch.float32).tiny


def distances(encoder: LASC, descriptors: Tensor) -> Tensor:
    """How far each of `(..., D)` descriptors lies from the closest of its k subspaces, `(...)`."""
    squares = encoder.residuals(descriptors.flatten(0, -2)).amin(1)
    return squares.sqrt().float().view(descriptors.shape[:-1])


def coarse_maps(encoder: LASC, bags: Bags) -> list[Tensor]:
    """The images' heat on square grids, in blocks `(B, side, side)`. A map's peak is its image's score."""
    assert bags.xy is not None
    lengths = bags.lengths
    heat = distances(encoder, bags.values)
    if len(set(lengths)) == 1 and lengths[0]:
        return [spread(heat.view(len(lengths), -1), bags.xy.view(len(lengths), -1, 2))]
    images = zip(heat.split(lengths), bags.xy.split(lengths), strict=True)
    return [spread(each[None], xy[None]) if len(each) else each.new_zeros(1, 1, 1) for each, xy in images]


def of_blanks(maps: Tensor, threshold: float) -> Tensor:
    """Raise the maps `(..., h, w)` of blank frames, which would pass if good parts have plain places."""
    return maps.masked_fill(maps.amax((-2, -1), keepdim=True) <= threshold, _BLANK_HEAT * threshold)


def unit_of(threshold: float) -> float:
    """The distance that is 1 in a map. Without a threshold, a map holds the distances themselves."""
    return 1.0 if math.isnan(threshold) else threshold


def spread(values: Tensor, xy: Tensor) -> Tensor:
    """Average values over a square grid of cells, each cell with Gaussian weights about its centre.

    A weight is the product of one for x and one for y, so the sums are two matrix products. The blur
    is three quarters of the descriptors' step, or of the longest step if they come at several scales.

    Args:
        values: One for each descriptor, `(B, N)`.
        xy: Their positions in [0, 1], row after row, `(B or 1, N, 2)`.

    Returns:
        The averages, `(B, side, side)`, with about four cells for each descriptor.

    Example:
        >>> corners = torch.tensor([[[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]]])
        >>> spread(torch.tensor([[0.0, 100.0, 0.0, 0.0]]), corners)[0, 0].round()
        tensor([17., 31., 48., 63.])
    """
    side = min(2 * math.ceil(math.sqrt(xy.shape[1])), _MOST_CELLS_A_SIDE)
    centers = (torch.arange(side, device=xy.device) + 0.5) / side
    steps = torch.cat([xy[:, :1], xy], 1).diff(dim=1).amax(1, keepdim=True)
    widths = _BLUR_IN_STEPS * steps.clamp(min=1 / side)
    across = _gaussian_weights(centers, xy[:, None, :, 0], widths[:, :, :1])
    down = _gaussian_weights(centers, xy[:, None, :, 1], widths[:, :, 1:])
    return (down * values[:, None]) @ across.mT / (down @ across.mT)


def _gaussian_weights(centers: Tensor, positions: Tensor, width: Tensor) -> Tensor:
    """`(B, cells, N)`, scaled so that each cell's nearest position has 1, however far that is."""
    log_weights = -0.5 * ((centers[:, None] - positions) / width).square()
    return (log_weights - log_weights.amax(2, keepdim=True)).clamp(min=_LEAST_LOG_WEIGHT).exp()


def enlarged(maps: Tensor, height: int, width: int) -> Tensor:
    """Bring `(B, h, w)` maps to an image's size. Each keeps its peak, and so agrees with its verdict."""
    resized = F.interpolate(maps[:, None], (height, width), mode="bilinear")[:, 0]
    peaks = maps.amax((1, 2), keepdim=True)
    return resized / resized.amax((1, 2), keepdim=True).clamp(min=_TINY) * peaks


class AnomalyModule(ImageModule):
    """From pixels to `score_samples`, `(B,)`, and to `anomaly_maps`, `(B, H, W)`.

    Args:
        features: The detector's feature extractor.
        encoder: Its fitted encoder.
        max_size: Larger images are scaled down to this longer side.
        threshold: The distance that is 1.0 in a map, or NaN if there is none.
    """

    output_names = ("scores", "maps")

    def __init__(self, features: Features, encoder: LASC, max_size: int | None, threshold: float) -> None:
        super().__init__(features, max_size)
        self.encoder = frozen_copy(encoder)
        self.threshold = threshold

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        descriptors, xy = self.describe(images)
        maps = spread(distances(self.encoder, descriptors), xy[None])
        if not math.isnan(self.threshold):
            levels = images.float().flatten(2)
            contrast = (levels.amax(2) - levels.amin(2)).amax(1)
            maps = maps.where(contrast[:, None, None] > 0, of_blanks(maps, self.threshold))
        return -maps.amax((1, 2)), enlarged(maps / unit_of(self.threshold), *images.shape[2:])
