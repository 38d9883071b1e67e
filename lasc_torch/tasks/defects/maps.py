"""From a number for each descriptor to a heat map, and from that to the image's size."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_CELLS_A_SIDE = 256
_BLANK_HEAT = 2
# Smaller weights change nothing, and as denormals they would slow a CPU.
_LEAST_LOG_WEIGHT = -30.0
_TINY = torch.finfo(torch.float32).tiny


def of_blanks(maps: Tensor, threshold: float) -> Tensor:
    """Raise the maps `(..., h, w)` of blank frames, which would pass if good parts have plain places."""
    return maps.masked_fill(maps.amax((-2, -1), keepdim=True) <= threshold, _BLANK_HEAT * threshold)


def unit_of(threshold: float) -> float:
    """The distance that is 1 in a map. Without a threshold, a map holds the distances themselves."""
    return 1.0 if math.isnan(threshold) else threshold


def spread(values: Tensor, xy: Tensor, blur: float) -> Tensor:
    """Average values over a square grid of cells, each cell with Gaussian weights about its centre.

    A weight is the product of one for x and one for y, so the sums are two matrix products.

    Args:
        values: One for each descriptor, `(B, N)`.
        xy: Their positions in [0, 1], row after row, `(B or 1, N, 2)`.
        blur: In the descriptors' steps, or in the longest step if they come at several scales.

    Returns:
        The averages, `(B, side, side)`, with about four cells for each descriptor.

    Example:
        >>> corners = torch.tensor([[[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]]])
        >>> spread(torch.tensor([[0.0, 100.0, 0.0, 0.0]]), corners, 0.75)[0, 0].round()
        tensor([17., 31., 48., 63.])
    """
    side = min(2 * math.ceil(math.sqrt(xy.shape[1])), _MOST_CELLS_A_SIDE)
    centers = (torch.arange(side, device=xy.device) + 0.5) / side
    steps = torch.cat([xy[:, :1], xy], 1).diff(dim=1).amax(1, keepdim=True)
    widths = blur * steps.clamp(min=1 / side)
    across = gaussian_weights(centers, xy[:, None, :, 0], widths[:, :, :1])
    down = gaussian_weights(centers, xy[:, None, :, 1], widths[:, :, 1:])
    return (down * values[:, None]) @ across.mT / (down @ across.mT)


def spread_grid(values: Tensor, xy: Tensor, blur: float) -> Tensor:
    """The same for values `(B, rows, columns)` that lie on one grid, onto `(B, 2 rows, 2 columns)`."""
    _, rows, columns = values.shape

    def weights(positions: Tensor, count: int) -> Tensor:
        centers = (torch.arange(2 * count, device=xy.device) + 0.5) / (2 * count)
        unscaled = gaussian_weights(centers, positions[:, None], blur / count)
        return unscaled / unscaled.sum(2, keepdim=True)

    return weights(xy[:, ::columns, 1], rows) @ values @ weights(xy[:, :columns, 0], columns).mT


def gaussian_weights(centers: Tensor, positions: Tensor, width: Tensor | float) -> Tensor:
    """`(B, cells, N)`, scaled so that each cell's nearest position has 1, however far that is."""
    log_weights = -0.5 * ((centers[:, None] - positions) / width).square()
    return (log_weights - log_weights.amax(2, keepdim=True)).clamp(min=_LEAST_LOG_WEIGHT).exp()


def within(maps: Tensor, region: Tensor | None) -> Tensor:
    """Maps `(B, h, w)` with no heat outside a region, which is stretched to them."""
    if region is None:
        return maps
    return maps * (F.interpolate(region[None, None].to(maps), maps.shape[1:], mode="bilinear")[0] >= 0.5)


def with_peaks(maps: Tensor, peaks: Tensor) -> Tensor:
    """Maps `(B, h, w)`, scaled to have just these peaks, `(B,)`."""
    return maps / maps.amax((1, 2), keepdim=True).clamp(min=_TINY) * peaks[:, None, None]


def enlarged(maps: Tensor, height: int, width: int, region: Tensor | None = None) -> Tensor:
    """Bring `(B, h, w)` maps to an image's size. Each keeps its peak, and so agrees with its verdict."""
    resized = F.interpolate(maps[:, None], (height, width), mode="bilinear")[:, 0]
    return with_peaks(within(resized, region), maps.amax((1, 2)))
