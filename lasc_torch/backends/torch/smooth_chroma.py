"""Interpolate repeated chroma, an image at a time, in the 16-bit fixed point of JPEG's decoders."""

import torch
from torch import Tensor

from lasc_torch.backends.packing import unpacked

BLUE_FROM_RGB = (-11059, -21709, 32768)
RED_FROM_RGB = (32768, -27439, -5329)
RGB_FROM_BLUE = (0, -22554, 116130)
RGB_FROM_RED = (91881, -46802, 0)


def smooth_chroma(pixels: Tensor, sizes: list[int], spans: Tensor) -> Tensor:
    images = zip(unpacked(pixels, sizes), spans.tolist(), strict=True)
    return torch.cat(
        [(_smoothed(image, *span) if len(image) == 3 else image).flatten() for image, span in images]
    )


def _smoothed(image: Tensor, down: int, across: int) -> Tensor:
    _, height, width = image.shape
    rows, columns = (torch.arange(side, device=image.device) for side in (height, width))
    corners = [
        image[:, (rows[::down] + y).clamp(max=height - 1)][..., (columns[::across] + x).clamp(max=width - 1)]
        for y in range(down)
        for x in range(across)
    ]
    blocks = torch.stack(corners).int()
    least_clipped = blocks.minimum(255 - blocks).amin(1, keepdim=True).argmax(0, keepdim=True)
    samples = _mixed(blocks.take_along_dim(least_clipped, 0)[0], BLUE_FROM_RGB, RED_FROM_RGB)

    own = chroma = samples
    for axis, places, span in ((1, rows, down), (2, columns, across)):
        neighbours = (places // span + (2 * (places % 2) - 1) * (span - 1)).clamp(0, samples.shape[axis] - 1)
        own = own.index_select(axis, places // span)
        chroma = 3 * chroma.index_select(axis, places // span) + chroma.index_select(axis, neighbours)
    # Neighbouring columns round in opposite ways.
    chroma = (chroma + (8 - columns % 2 if down == 2 else 4 + 4 * (columns % 2))) >> 4
    after, before = (_mixed(each, *zip(RGB_FROM_BLUE, RGB_FROM_RED, strict=True)) for each in (chroma, own))
    return (image + after - before).clamp(0, 255).byte()


def _mixed(planes: Tensor, *factors: tuple[int, ...]) -> Tensor:
    """A plane for each row of factors."""
    sums = [
        sum((a * plane for a, plane in zip(row, planes, strict=True)), planes.new_full((), 2**15))
        for row in factors
    ]
    return torch.stack(sums) >> 16
