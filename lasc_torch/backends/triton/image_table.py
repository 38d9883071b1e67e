"""The table by which one launch covers images of any sizes: it tells each program where its image is.

For a colour image with 10 and 3 descriptors at two scales, and then a grey one with 1 and 0:

    channels  height  width  first value  first place  first rows
    3         20      30     0            0            0, 10
    1         16      16     1800         600          13, 14

The first value is where it starts among the packed pixels, the first place where it starts in the op's
buffers, and the first rows are those of its descriptors at each scale. Each image gets as many programs as
the largest needs, and the spare ones end at once.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.packing import Shape
from lasc_torch.backends.triton.launch import launch

CHANNELS, HEIGHT, WIDTH, FIRST_VALUE, FIRST_PLACE, FIRST_ROWS = map(tl.constexpr, range(6))

# Places within an image are 32-bit, since a GPU divides 64-bit integers slowly, and a pixel has up to 8.
_MOST_PIXELS_IN_AN_IMAGE = 2**28 - 2**12


@triton.jit
def find_image(
    table: tl.tensor, n_fields: tl.tensor, programs_per_image: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's row of the table, that image's height and width, and the first of its `BLOCK` places."""
    image = table + tl.program_id(0) // programs_per_image * n_fields
    height = tl.load(image + HEIGHT).to(tl.int32)
    width = tl.load(image + WIDTH).to(tl.int32)
    return image, height, width, tl.program_id(0) % programs_per_image * BLOCK


@triton.jit
def find_rows(
    image: tl.tensor, scale: tl.tensor, places: tl.tensor, live: tl.tensor, destinations: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The output's rows for the descriptors at `places` of one scale, and which of them are wanted."""
    rows = tl.load(image + FIRST_ROWS + scale) + places
    if destinations is not None:
        rows = tl.load(destinations + rows, live, -1)
        live = rows >= 0
    return rows, live


def image_table(
    runs: Sequence[Sequence[Shape]],
    count_places: Callable[[Shape], int] = lambda shape: 0,
    count_by_scale: Callable[[Shape], Sequence[int]] = lambda shape: (),
) -> tuple[Tensor, int]:
    """The table of all images, `(images, 5 + scales)` on the host, and the number of descriptors.

    Args:
        runs: The images' shapes. Those of one run share their buffers.
        count_places: Gives the room that an image takes in a buffer.
        count_by_scale: Gives the number of an image's descriptors at each scale.
    """
    lines = []
    first_value = 0
    first_row = 0
    for run in runs:
        first_place = 0
        for shape in run:
            _, height, width = shape
            if height * width > _MOST_PIXELS_IN_AN_IMAGE:
                raise ValueError(f"an image of {height} x {width} is too large for a GPU; cut it into parts")
            line = [*shape, first_value, first_place]
            for count in count_by_scale(shape):
                line.append(first_row)
                first_row += count
            lines.append(line)
            first_value += math.prod(shape)
            first_place += count_places(shape)
    return torch.tensor(lines, dtype=torch.int64, device="cpu"), first_row


def launch_on_images(
    table: Tensor,
    kernel: Any,
    most_places: int,
    *arguments: Any,
    block: int,
    n_scales: int = 1,
    **constants: Any,
) -> None:
    """Run `kernel` with enough programs for `most_places` in each image of `table`, at each scale."""
    n_images, n_fields = table.shape
    programs_per_image = triton.cdiv(most_places, block)
    grid = (n_images * programs_per_image, n_scales)
    launch(kernel, grid, table, n_fields, programs_per_image, *arguments, BLOCK=block, **constants)


def destinations_of(chosen: Tensor | None, n_rows: int) -> Tensor | None:
    """Each descriptor's place among the chosen, or -1. With no choice it is None."""
    if chosen is None:
        return None
    places = torch.arange(len(chosen), device=chosen.device)
    return places.new_full((n_rows,), -1).index_copy_(0, chosen, places)


def white_of(pixels: Tensor) -> float:
    """The level that stands for 1."""
    return 255.0 if pixels.dtype == torch.uint8 else 1.0
