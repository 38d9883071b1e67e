"""What all dictionaries share."""

import torch
from torch import Tensor, nn

from lasc_torch.backends.devices import tile_rows

VARIANCE_FLOOR = 1e-3
"""No variance is smaller than this share of the mean within-cluster variance."""


class Dictionary(nn.Module):
    """Tensors that exist from construction, and that fitting fills in place.

    Until then the first holds NaN, so that an average of weights which takes it in cannot pass for fitted.
    """

    def __init__(self, trainable: bool, **shapes: tuple[int, ...]) -> None:
        super().__init__()
        for place, (name, shape) in enumerate(shapes.items()):
            blank = torch.full(shape, 0.0 if place else torch.nan)
            if trainable:
                self.register_parameter(name, nn.Parameter(blank))
            else:
                self.register_buffer(name, blank)


def usable_variance(within: Tensor, centers: Tensor) -> Tensor:
    """The mean within-cluster variance or, if the clusters are mere points, a stand-in for it."""
    centers = centers.double()
    mean_square = centers.square().mean()
    rounding = mean_square * torch.finfo(torch.float32).eps ** 2
    between = centers.var(0, correction=0).mean()
    for variance in (within, between, mean_square):
        if variance > rounding:
            return variance.double()
    return torch.ones_like(mean_square)


def mean_square_offset(points: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    """The mean squared distance to the assigned centres, for one dimension. Never zero."""
    step = tile_rows(points, 2 * points.shape[1])
    total = points.new_zeros((), dtype=torch.float64)
    for tile, tile_labels in zip(points.split(step), labels.split(step), strict=True):
        offsets = centers.index_select(0, tile_labels).sub_(tile)
        total += torch.linalg.vector_norm(offsets, dim=1).double().square().sum()
    return usable_variance(total / points.numel(), centers)
