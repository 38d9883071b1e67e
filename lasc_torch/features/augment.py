"""Altered copies of training images, so that a dictionary does not learn those few by heart."""

import torch.nn.functional as F
from torch import Tensor

N_COPIES = 4


def with_altered_copies(images: list[Tensor]) -> list[Tensor]:
    return [copy for image in images for copy in (image, *_altered_copies(image))]


def _altered_copies(image: Tensor) -> list[Tensor]:
    """Of a `(C, H, W)` image: mirrored, turned a quarter, and two rescaled, one of them upside down."""
    pixels = image if image.is_floating_point() else image / 255

    def rescaled(factor: float) -> Tensor:
        size = [max(1, round(side * factor)) for side in image.shape[1:]]
        return F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]

    return [pixels.flip(2), pixels.rot90(1, (1, 2)), rescaled(0.7).flip(1), rescaled(1.3).flip(2)]
