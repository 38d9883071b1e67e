"""Dense colour of a batch of images, in two launches whatever their sizes.

The cells of the batch lie in one buffer, image after image, and `image_table` tells each program where.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends import color_geometry
from lasc_torch.backends.color_geometry import DESCRIPTOR_SIZE, N_STATISTICS
from lasc_torch.backends.packing import Shape, as_shapes, empty_descriptors
from lasc_torch.backends.triton.image_table import (
    CHANNELS,
    FIRST_PLACE,
    FIRST_VALUE,
    destinations_of,
    find_image,
    find_rows,
    image_table,
    launch_on_images,
    white_of,
)

_OPPONENT_SCALES = tl.constexpr(color_geometry.OPPONENT_SCALES)

_CELLS_AT_ONCE = 128
_DESCRIPTORS_AT_ONCE = 16


@triton.jit
def _load_opponents(
    pixels: tl.tensor, channel_step: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The opponent channels, not yet scaled."""
    red = tl.load(pixels, live, 0).to(tl.float32)
    green = tl.load(pixels + channel_step, live, 0).to(tl.float32)
    blue = tl.load(pixels + channel_step + channel_step, live, 0).to(tl.float32)
    return red - green, red + green - 2 * blue, red + green + blue


@triton.jit
def _welford(
    mean: tl.tensor, scatter: tl.tensor, value: tl.tensor, share: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Add the n-th value, whose `share` is 1 / n, to a mean and to the sum of squares about it."""
    offset = value - mean
    return mean + share * offset, scatter + (1 - share) * offset * offset


@triton.jit
def _store_statistics(
    cells: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    white: tl.tensor,
    live: tl.tensor,
    CHANNEL: tl.constexpr,
) -> None:
    scale = _OPPONENT_SCALES[CHANNEL] / white
    tl.store(cells + CHANNEL, scale * mean, live)
    tl.store(cells + 3 + CHANNEL, scale * tl.sqrt(variance), live)


@triton.jit(do_not_specialize=["n_fields", "programs_per_image", "cell_size"])
def color_cells_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    pixels: tl.tensor,
    out: tl.tensor,
    white: tl.tensor,
    cell_size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Each cell's three means and three deviations, in one pass over its pixels."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    n_columns = width // cell_size
    n_cells = height // cell_size * n_columns
    if first_place < n_cells:
        places = first_place + tl.arange(0, BLOCK)
        live = places < n_cells
        top = places // n_columns * cell_size
        left = places % n_columns * cell_size
        corners = pixels + tl.load(image + FIRST_VALUE) + top * width + left
        channel_step = tl.where(tl.load(image + CHANNELS) == 3, height * width, 0)

        # Values are taken about the corner's, so that a large cell's last pixels still move its mean.
        corner_0, corner_1, corner_2 = _load_opponents(corners, channel_step, live)
        zeros = tl.zeros((BLOCK,), tl.float32)
        mean_0, mean_1, mean_2 = zeros, zeros, zeros
        scatter_0, scatter_1, scatter_2 = zeros, zeros, zeros
        area = cell_size * cell_size
        pixel = 1
        while pixel < area:
            step = pixel // cell_size * width + pixel % cell_size
            value_0, value_1, value_2 = _load_opponents(corners + step, channel_step, live)
            pixel += 1
            share = 1.0 / pixel
            mean_0, scatter_0 = _welford(mean_0, scatter_0, value_0 - corner_0, share)
            mean_1, scatter_1 = _welford(mean_1, scatter_1, value_1 - corner_1, share)
            mean_2, scatter_2 = _welford(mean_2, scatter_2, value_2 - corner_2, share)

        cells = out + (tl.load(image + FIRST_PLACE) + places) * 6
        _store_statistics(cells, corner_0 + mean_0, scatter_0 / area, white, live, 0)
        _store_statistics(cells, corner_1 + mean_1, scatter_1 / area, white, live, 1)
        _store_statistics(cells, corner_2 + mean_2, scatter_2 / area, white, live, 2)


@triton.jit(do_not_specialize=["n_fields", "programs_per_image", "cell_size"])
def color_blocks_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    cells: tl.tensor,
    destinations: tl.tensor,
    out_values: tl.tensor,
    out_xy: tl.tensor,
    cell_size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Gather each descriptor as 4 strips, each of 4 cells that lie side by side and hold 24 numbers."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    cells_across = width // cell_size
    n_columns = tl.maximum(cells_across - 3, 0)
    count = tl.maximum(height // cell_size - 3, 0) * n_columns
    if first_place < count:
        places = first_place + tl.arange(0, BLOCK)[:, None]
        rows, live = find_rows(image, 0, places, places < count, destinations)
        top = places // n_columns
        left = places % n_columns

        channels = tl.arange(0, 128)[None, :]
        wanted = live & (channels < 96)
        strips = tl.load(image + FIRST_PLACE) + (top + channels // 24) * cells_across + left
        values = tl.load(cells + strips * 6 + channels % 24, wanted, 0.0)
        tl.store(out_values + rows * 96 + channels, values, wanted)

        # Plain division is approximate, and would move positions across a pyramid's lines.
        x = ((left + 2) * cell_size).to(tl.float32)
        y = ((top + 2) * cell_size).to(tl.float32)
        tl.store(out_xy + rows * 2, tl.div_rn(x, width.to(tl.float32)), live)
        tl.store(out_xy + rows * 2 + 1, tl.div_rn(y, height.to(tl.float32)), live)


def dense_color(
    pixels: Tensor, sizes: list[int], cell_size: int, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    def count_cells(shape: Shape) -> int:
        _, height, width = shape
        return (height // cell_size) * (width // cell_size)

    def count_descriptors(shape: Shape) -> int:
        return color_geometry.count_descriptors(shape, cell_size)

    shapes = as_shapes(sizes)
    table, n_rows = image_table([shapes], count_cells, lambda shape: [count_descriptors(shape)])
    values, xy = empty_descriptors(pixels, n_rows, DESCRIPTOR_SIZE, chosen)
    if len(values) == 0:
        return values, xy
    table = table.to(pixels.device, non_blocking=True)
    cells = pixels.new_empty(sum(map(count_cells, shapes)), N_STATISTICS, dtype=torch.float32)
    launch_on_images(
        table,
        color_cells_kernel,
        max(map(count_cells, shapes)),
        pixels.contiguous(),
        cells,
        white_of(pixels),
        cell_size,
        block=_CELLS_AT_ONCE,
    )
    launch_on_images(
        table,
        color_blocks_kernel,
        max(map(count_descriptors, shapes)),
        cells,
        destinations_of(chosen, n_rows),
        values,
        xy,
        cell_size,
        block=_DESCRIPTORS_AT_ONCE,
    )
    return values, xy
