"""A first look at a batch of images, whatever their sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch.backends.packing import packed
from lasc_torch.backends.registry import choose


def glance(images: Sequence[Tensor], *, backend: str = "auto") -> Tensor:
    """Measure how bright and how blank images are. Levels run from 0 for black to 1 for white.

    Args:
        images: Each `(1|3, H, W)`, in uint8 or in floats from 0 to 1, all on one device.

    Returns:
        `(B, 7)`: the mean level; the highest; the highest less the lowest, in the channel where that is
        largest; the share of 16 x 16 tiles in which next to nothing changes; the most by which the channels
        of one pixel differ; and the lowest and the highest level that two neighbours reach.

    Example:
        >>> glance([torch.full((3, 20, 20), 0.5)]).tolist()
        [[0.5, 0.5, 0.0, 1.0, 0.0, 0.5, 0.5]]
    """
    pixels, sizes = packed(images)
    return choose("glance", backend, pixels, dtype=torch.float32)(pixels, sizes)
