"""Bring a batch of images to one shape in one launch, whatever their sizes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.packing import as_shapes
from lasc_torch.backends.triton.image_table import (
    CHANNELS,
    FIRST_VALUE,
    find_image,
    image_table,
    launch_on_images,
    white_of,
)

_PIXELS_AT_ONCE = 256


@triton.jit
def _window(places: tl.tensor, length: tl.tensor, new_length: tl.tensor) -> tuple[tl.tensor, ...]:
    """Along an axis: the first source of each place, its offset from the place's centre, and the reach."""
    scale = tl.div_rn(length.to(tl.float32), new_length.to(tl.float32))
    reach = tl.maximum(scale, 1.0)
    centers = scale * (places + 0.5)
    first = tl.maximum((centers - reach + 0.5).to(tl.int32), 0)
    return first, first - centers + 0.5, reach


@triton.jit(do_not_specialize=["n_fields", "programs_per_image", "new_height", "new_width"])
def resize_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    pixels: tl.tensor,
    out: tl.tensor,
    white: tl.tensor,
    new_height: tl.tensor,
    new_width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A triangle's weights, which widens as the image shrinks, and is cut off at its borders."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    places = first_place + tl.arange(0, BLOCK)
    live = places < new_height * new_width
    top, from_top, reach_down = _window(places // new_width, height, new_height)
    left, from_left, reach_across = _window(places % new_width, width, new_width)
    red = pixels + tl.load(image + FIRST_VALUE)
    channel_step = tl.where(tl.load(image + CHANNELS) == 3, height * width, 0)
    mass = tl.zeros((BLOCK,), tl.float32)
    reds, greens, blues = mass, mass, mass
    y = 0
    while y < 2 * reach_down:
        row_weight = tl.maximum(reach_down - tl.abs(from_top + y), 0.0)
        x = 0
        while x < 2 * reach_across:
            inside = live & (top + y < height) & (left + x < width)
            weight = tl.where(inside, row_weight * tl.maximum(reach_across - tl.abs(from_left + x), 0.0), 0.0)
            sources = red + ((top + y) * width + left + x)
            reds += weight * tl.load(sources, inside, 0).to(tl.float32)
            greens += weight * tl.load(sources + channel_step, inside, 0).to(tl.float32)
            blues += weight * tl.load(sources + 2 * channel_step, inside, 0).to(tl.float32)
            mass += weight
            x += 1
        y += 1
    area = new_height * new_width
    targets = out + (tl.program_id(0) // programs_per_image).to(tl.int64) * 3 * area + places
    tl.store(targets, reds / (mass * white), live)
    tl.store(targets + area, greens / (mass * white), live)
    tl.store(targets + 2 * area, blues / (mass * white), live)


def resize(pixels: Tensor, sizes: list[int], height: int, width: int) -> Tensor:
    table, _ = image_table([as_shapes(sizes)])
    resized = pixels.new_empty(len(table), 3, height, width, dtype=torch.float32)
    launch_on_images(
        table.to(pixels.device, non_blocking=True),
        resize_kernel,
        height * width,
        pixels.contiguous(),
        resized,
        white_of(pixels),
        height,
        width,
        block=_PIXELS_AT_ONCE,
    )
    return resized
