"""From the pixels of a card's JPEG decoder to those of Pillow's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch.backends.packing import PackedImages, packed, unpacked
from lasc_torch.backends.registry import choose


def smooth_chroma(images: Sequence[Tensor], spans: Tensor, *, backend: str = "auto") -> PackedImages:
    """Interpolate the chroma that a decoder has only repeated, as libjpeg does.

    A JPEG holds one chroma sample for a block of pixels. The sample follows exactly from any pixel of the
    block that was not clipped, so the result is libjpeg's but where a whole block touches black or white.

    Args:
        images: Each `(1|3, H, W)` in uint8, all on one device.
        spans: The rows and the columns of each one's blocks, `(B, 2)`: 1 x 1, 1 x 2 or 2 x 2.

    Returns:
        The images.

    Example:
        >>> grey_then_red = torch.tensor([[100, 100, 170, 170], [100, 100, 64, 64], [100, 100, 100, 100]])
        >>> smooth_chroma([grey_then_red.byte()[:, None]], torch.tensor([[1, 2]]))[0][0].tolist()
        [[100, 118, 152, 170]]
    """
    pixels, sizes = packed(images)
    return unpacked(
        choose("smooth_chroma", backend, pixels, dtype=torch.float32)(pixels, sizes, spans), sizes
    )
