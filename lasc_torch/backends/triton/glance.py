"""A first look at a batch of images in one launch, with a program for each."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.packing import as_shapes
from lasc_torch.backends.torch.glance import EXTENT_STEP, LEAST_GRADIENT, N_MEASURES
from lasc_torch.backends.triton.image_table import (
    CHANNELS,
    FIRST_VALUE,
    find_image,
    image_table,
    launch_on_images,
    white_of,
)

_LEAST_GRADIENT = tl.constexpr(LEAST_GRADIENT)
_EXTENT_STEP = tl.constexpr(EXTENT_STEP)
_N_MEASURES = tl.constexpr(N_MEASURES)
_PIXELS_AT_ONCE = 4096


@triton.jit
def _colors(pixels: tl.tensor, channel_step: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, ...]:
    red = tl.load(pixels, live, 0).to(tl.float32)
    green = tl.load(pixels + channel_step, live, 0).to(tl.float32)
    return red, green, tl.load(pixels + 2 * channel_step, live, 0).to(tl.float32)


@triton.jit
def _square_of_four(
    corners: tl.tensor, width: tl.tensor, channel_step: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """The sum over 2 x 2 pixels and their three channels."""
    total = tl.zeros(live.shape, tl.float32)
    for place in tl.static_range(4):
        red, green, blue = _colors(corners + (place // 2 * width + place % 2), channel_step, live)
        total += red + green + blue
    return total


@triton.jit
def _blankness(
    pixels: tl.tensor, height: tl.tensor, width: tl.tensor, channel_step: tl.tensor, white: tl.tensor
) -> tl.tensor:
    """A tile is 8 x 8 gradients of the halved image, and 16 tiles are taken at once."""
    n_down, n_across = height // 2 - 1, width // 2 - 1
    tiles_across = tl.cdiv(n_across, 8)
    n_tiles = tl.cdiv(n_down, 8) * tiles_across
    within = tl.arange(0, 64)[None, :]
    blanks = tl.zeros((16,), tl.float32)
    first = 0
    while first < n_tiles:
        tiles = first + tl.arange(0, 16)[:, None]
        y = tiles // tiles_across * 8 + within // 8
        x = tiles % tiles_across * 8 + within % 8
        live = (y < n_down) & (x < n_across)
        corners = pixels + ((2 * y + 2) * width + 2 * x + 2)
        here = _square_of_four(corners, width, channel_step, live)
        down = here - _square_of_four(corners - 2 * width, width, channel_step, live)
        across = here - _square_of_four(corners - 2, width, channel_step, live)
        gradients = tl.sum(tl.sqrt(down * down + across * across), 1) / (24 * white)
        blanks += (gradients < tl.sum(live.to(tl.float32), 1) * _LEAST_GRADIENT).to(tl.float32)
        first += 16
    return tl.where((height < 4) | (width < 4), 1.0, tl.div_rn(tl.sum(blanks, 0), n_tiles.to(tl.float32)))


@triton.jit
def _extent(
    pixels: tl.tensor, n_channels: tl.tensor, height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """In a small image each pixel is its own neighbour."""
    is_small = tl.minimum(height, width) <= _EXTENT_STEP
    step = tl.where(is_small, 1, _EXTENT_STEP)
    n_down, n_across = tl.cdiv(height, step), tl.cdiv(width, step)
    low = tl.full((BLOCK,), float("inf"), tl.float32)
    high = -low
    first = 0
    while first < n_channels * n_down * n_across:
        places = tl.minimum(first + tl.arange(0, BLOCK), n_channels * n_down * n_across - 1)
        line, x = places // n_across, places % n_across
        y = line % n_down
        sources = pixels + ((line // n_down * height + y * step) * width + x * step)
        here = tl.load(sources).to(tl.float32)
        below = tl.load(sources + tl.where(is_small, 0, tl.where(y > 0, -step, step) * width)).to(tl.float32)
        beside = tl.load(sources + tl.where(is_small, 0, tl.where(x > 0, -step, step))).to(tl.float32)
        low = tl.minimum(low, tl.maximum(here, tl.minimum(below, beside)))
        high = tl.maximum(high, tl.minimum(here, tl.maximum(below, beside)))
        first += BLOCK
    return tl.min(low, 0), tl.max(high, 0)


@triton.jit(do_not_specialize=["n_fields", "programs_per_image"])
def glance_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    pixels: tl.tensor,
    out: tl.tensor,
    white: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    image, height, width, first = find_image(table, n_fields, programs_per_image, BLOCK)
    pixels += tl.load(image + FIRST_VALUE)
    area = height * width
    channel_step = tl.where(tl.load(image + CHANNELS) == 3, area, 0)
    total = tl.zeros((BLOCK,), tl.float32)
    color = total
    high_red, high_green, high_blue = _colors(pixels + tl.zeros((BLOCK,), tl.int32), channel_step, area > 0)
    low_red, low_green, low_blue = high_red, high_green, high_blue
    while first < area:
        places = first + tl.arange(0, BLOCK)
        # The last pixel again changes no extreme.
        red, green, blue = _colors(pixels + tl.minimum(places, area - 1), channel_step, area > 0)
        total += tl.where(places < area, red + green + blue, 0.0)
        spread = tl.maximum(tl.maximum(red, green), blue) - tl.minimum(tl.minimum(red, green), blue)
        color = tl.maximum(color, spread)
        high_red, low_red = tl.maximum(high_red, red), tl.minimum(low_red, red)
        high_green, low_green = tl.maximum(high_green, green), tl.minimum(low_green, green)
        high_blue, low_blue = tl.maximum(high_blue, blue), tl.minimum(low_blue, blue)
        first += BLOCK
    contrast = tl.max(high_red, 0) - tl.min(low_red, 0)
    contrast = tl.maximum(contrast, tl.max(high_green, 0) - tl.min(low_green, 0))
    contrast = tl.maximum(contrast, tl.max(high_blue, 0) - tl.min(low_blue, 0))
    measures = out + tl.program_id(0) * _N_MEASURES
    tl.store(measures, tl.sum(total, 0) / (3 * white * area))
    tl.store(
        measures + 1, tl.div_rn(tl.max(tl.maximum(tl.maximum(high_red, high_green), high_blue), 0), white)
    )
    tl.store(measures + 2, tl.div_rn(contrast, white))
    tl.store(measures + 3, _blankness(pixels, height, width, channel_step, white))
    tl.store(measures + 4, tl.div_rn(tl.max(color, 0), white))
    low, high = _extent(pixels, tl.load(image + CHANNELS).to(tl.int32), height, width, BLOCK)
    tl.store(measures + 5, tl.div_rn(low, white))
    tl.store(measures + 6, tl.div_rn(high, white))


def glance(pixels: Tensor, sizes: list[int]) -> Tensor:
    table, _ = image_table([as_shapes(sizes)])
    measures = pixels.new_empty(len(table), N_MEASURES, dtype=torch.float32)
    launch_on_images(
        table.to(pixels.device, non_blocking=True),
        glance_kernel,
        1,
        pixels.contiguous(),
        measures,
        white_of(pixels),
        block=_PIXELS_AT_ONCE,
        num_warps=16,
    )
    return measures
