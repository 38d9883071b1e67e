"""Interpolate the repeated chroma of a batch of images in one launch, whatever their sizes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.packing import as_shapes
from lasc_torch.backends.torch import smooth_chroma as in_torch
from lasc_torch.backends.triton.image_table import (
    CHANNELS,
    FIRST_VALUE,
    find_image,
    image_table,
    launch_on_images,
)

_BLUE_FROM_RGB = tl.constexpr(in_torch.BLUE_FROM_RGB)
_RED_FROM_RGB = tl.constexpr(in_torch.RED_FROM_RGB)
_RGB_FROM_BLUE = tl.constexpr(in_torch.RGB_FROM_BLUE)
_RGB_FROM_RED = tl.constexpr(in_torch.RGB_FROM_RED)
_PIXELS_AT_ONCE = 128


@triton.jit
def _sample(
    pixels: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The chroma of the block at `y` and `x`, from its pixel that lies farthest from being clipped."""
    top = tl.minimum(tl.maximum(y * down, 0), (height - 1) & -down)
    left = tl.minimum(tl.maximum(x * across, 0), (width - 1) & -across)
    widest = tl.full(y.shape, -1, tl.int32)
    blueness, redness = widest, widest
    for corner in tl.static_range(4):
        row = tl.minimum(top + (down - 1) * (corner // 2), height - 1)
        sources = pixels + (row * width + tl.minimum(left + (across - 1) * (corner % 2), width - 1))
        red, green, blue = [tl.load(sources + height * width * each).to(tl.int32) for each in (0, 1, 2)]
        margin = tl.minimum(
            tl.minimum(tl.minimum(red, green), blue), 255 - tl.maximum(tl.maximum(red, green), blue)
        )
        its_blueness = red * _BLUE_FROM_RGB[0] + green * _BLUE_FROM_RGB[1] + blue * _BLUE_FROM_RGB[2]
        its_redness = red * _RED_FROM_RGB[0] + green * _RED_FROM_RGB[1] + blue * _RED_FROM_RGB[2]
        blueness = tl.where(margin > widest, its_blueness, blueness)
        redness = tl.where(margin > widest, its_redness, redness)
        widest = tl.maximum(widest, margin)
    return (blueness + 32768) >> 16, (redness + 32768) >> 16


@triton.jit(do_not_specialize=["n_fields", "programs_per_image"])
def chroma_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    pixels: tl.tensor,
    spans: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    area = height * width
    pixels += tl.load(image + FIRST_VALUE)
    out += tl.load(image + FIRST_VALUE)
    places = first_place + tl.arange(0, BLOCK)
    live = places < area
    if tl.load(image + CHANNELS) == 1:
        tl.store(out + places, tl.load(pixels + places, live), live)
    elif first_place < area:
        spans += tl.program_id(0) // programs_per_image * 2
        down, across = tl.load(spans).to(tl.int32), tl.load(spans + 1).to(tl.int32)
        row, column = places // width, places % width
        y, x = row >> (down - 1), column >> (across - 1)
        next_y, next_x = y + (2 * (row % 2) - 1) * (down - 1), x + (2 * (column % 2) - 1) * (across - 1)
        own_blue, own_red = _sample(pixels, y, x, height, width, down, across)
        blue_1, red_1 = _sample(pixels, next_y, x, height, width, down, across)
        blue_2, red_2 = _sample(pixels, y, next_x, height, width, down, across)
        blue_3, red_3 = _sample(pixels, next_y, next_x, height, width, down, across)
        rounding = tl.where(down == 2, 8 - column % 2, 4 + 4 * (column % 2))
        blue = (9 * own_blue + 3 * (blue_1 + blue_2) + blue_3 + rounding) >> 4
        red = (9 * own_red + 3 * (red_1 + red_2) + red_3 + rounding) >> 4
        for channel in tl.static_range(3):
            after = (blue * _RGB_FROM_BLUE[channel] + red * _RGB_FROM_RED[channel] + 32768) >> 16
            before = (own_blue * _RGB_FROM_BLUE[channel] + own_red * _RGB_FROM_RED[channel] + 32768) >> 16
            level = tl.load(pixels + area * channel + places, live).to(tl.int32) + after - before
            tl.store(out + area * channel + places, tl.minimum(tl.maximum(level, 0), 255).to(tl.uint8), live)


def smooth_chroma(pixels: Tensor, sizes: list[int], spans: Tensor) -> Tensor:
    shapes = as_shapes(sizes)
    table, _ = image_table([shapes])
    smoothed = pixels.new_empty(pixels.shape, dtype=torch.uint8)
    launch_on_images(
        table.to(pixels.device, non_blocking=True),
        chroma_kernel,
        max(height * width for _, height, width in shapes),
        pixels.contiguous(),
        spans.to(pixels.device, non_blocking=True).contiguous(),
        smoothed,
        block=_PIXELS_AT_ONCE,
    )
    return smoothed
