"""Dense SIFT of a batch of images in seven launches, whatever their sizes and however many the scales.

Two buffers take turns to hold the maps. Each has a row for each scale, in which the images lie one after
the other, and `image_table` tells each program where. The 8 votes of a pixel are never stored: the pass
that pools them down makes them from the gradient's angle and length.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends import sift_geometry
from lasc_torch.backends.packing import Shape, as_shapes, empty_descriptors
from lasc_torch.backends.sift_geometry import DESCRIPTOR_SIZE, N_ANGLES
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

# atan(x) / 45 degrees = x * polynomial(x^2) on [0, 1], to 1e-7: a least-squares fit, highest power first.
_ARCTANGENT = tl.constexpr(
    (
        -0.00518605845,
        0.0279424623,
        -0.071380714,
        0.122946488,
        -0.17718121,
        0.253992252,
        -0.424372094,
        1.27323883,
    )
)
_GRAY_WEIGHTS = tl.constexpr(sift_geometry.GRAY_WEIGHTS)
_CLIP = tl.constexpr(sift_geometry.CLIP)

# The columns of the table of scales. The window has 4, and the Gaussian all that follow.
_BIN_SIZE, _STEP, _LEAST_MASS, _N_TAPS, _WINDOW, _GAUSSIAN = map(tl.constexpr, (0, 1, 2, 3, 4, 8))
_SCALE_FIELDS = tl.constexpr(144)

_PIXELS_AT_ONCE = 1024
_CELLS_AT_ONCE = 128
_DESCRIPTORS_AT_ONCE = 16
_MOST_PLACES_IN_A_BUFFER = 2**26
_OF_A_MAP = ["n_fields", "programs_per_image", "n_places"]


@triton.jit
def _maps_of(image: tl.tensor, n_places: tl.tensor) -> tl.tensor:
    """Where this program's image starts in a buffer, at its scale. A place holds 8 floats."""
    return (tl.program_id(1).to(tl.int64) * n_places + tl.load(image + FIRST_PLACE)) * 8


@triton.jit
def _scale_of(scales: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's row of the table of scales, its bin size and its step."""
    scale = scales + tl.program_id(1) * _SCALE_FIELDS
    return scale, tl.load(scale + _BIN_SIZE).to(tl.int32), tl.load(scale + _STEP).to(tl.int32)


@triton.jit
def _within(places: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Borders are replicated."""
    return tl.minimum(tl.maximum(places, 0), length - 1)


@triton.jit(do_not_specialize=["n_fields", "programs_per_image"])
def gray_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    pixels: tl.tensor,
    out: tl.tensor,
    white: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    area = height * width
    places = first_place + tl.arange(0, BLOCK)
    live = places < area
    first_channel = pixels + tl.load(image + FIRST_VALUE) + places
    gray = tl.load(first_channel, live, 0).to(tl.float32)
    if tl.load(image + CHANNELS) == 3:
        green = tl.load(first_channel + area, live, 0).to(tl.float32)
        blue = tl.load(first_channel + area + area, live, 0).to(tl.float32)
        gray = gray * _GRAY_WEIGHTS[0] + green * _GRAY_WEIGHTS[1] + blue * _GRAY_WEIGHTS[2]
    tl.store(out + tl.load(image + FIRST_PLACE) * 8 + places, gray / white, live)


@triton.jit(do_not_specialize=_OF_A_MAP)
def smooth_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    n_places: tl.tensor,
    scales: tl.tensor,
    maps: tl.tensor,
    out: tl.tensor,
    DOWN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The Gaussian along one axis. The pass down reads the grey image, which all scales share."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    if first_place < height * width:
        scale, _, _ = _scale_of(scales)
        n_taps = tl.load(scale + _N_TAPS).to(tl.int32)
        start = _maps_of(image, n_places)
        maps += tl.load(image + FIRST_PLACE) * 8 if DOWN else start
        places = first_place + tl.arange(0, BLOCK)
        y = tl.minimum(places // width, height - 1)
        x = places % width
        total = tl.zeros((BLOCK,), tl.float32)
        tap = 0
        while tap < n_taps:
            reach = tap - n_taps // 2
            sources = (
                _within(y + reach, height) * width + x if DOWN else y * width + _within(x + reach, width)
            )
            total += tl.load(scale + _GAUSSIAN + tap) * tl.load(maps + sources)
            tap += 1
        tl.store(out + start + places, total, places < height * width)


@triton.jit
def _slope(
    pixels: tl.tensor, live: tl.tensor, position: tl.tensor, length: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    """The central difference along an axis, and the one-sided difference at its ends."""
    has_before = position > 0
    has_after = position < length - 1
    before = tl.load(pixels - tl.where(has_before, stride, 0), live, 0.0)
    after = tl.load(pixels + tl.where(has_after, stride, 0), live, 0.0)
    return (after - before) * tl.where(has_before & has_after, 0.5, 1.0)


@triton.jit
def _angle(across: tl.tensor, down: tl.tensor) -> tl.tensor:
    """`atan2(down, across)` in eighths of a turn, from 0 to 8."""
    run = tl.abs(across)
    rise = tl.abs(down)
    ratio = tl.minimum(run, rise) / tl.maximum(tl.maximum(run, rise), 1e-30)
    polynomial = tl.zeros_like(ratio)
    for power in tl.static_range(8):
        polynomial = polynomial * ratio * ratio + _ARCTANGENT[power]
    angle = tl.where(rise > run, 2 - polynomial * ratio, polynomial * ratio)
    angle = tl.where(across < 0, 4 - angle, angle)
    return tl.where(down < 0, 8 - angle, angle)


@triton.jit(do_not_specialize=_OF_A_MAP)
def gradient_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    n_places: tl.tensor,
    smooth: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A map of the gradient's angles, and after it one of its lengths."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    if first_place < height * width:
        start = _maps_of(image, n_places)
        places = first_place + tl.arange(0, BLOCK)
        live = places < height * width
        across = _slope(smooth + start + places, live, places % width, width, 1)
        down = _slope(smooth + start + places, live, places // width, height, width)
        tl.store(out + start + places, _angle(across, down), live)
        tl.store(out + start + height * width + places, tl.sqrt(across * across + down * down), live)


@triton.jit(do_not_specialize=_OF_A_MAP)
def pool_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    n_places: tl.tensor,
    scales: tl.tensor,
    maps: tl.tensor,
    out: tl.tensor,
    DOWN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The triangle along one axis, at every `step`-th pixel.

    The pass down shares each gradient's length between its two nearest of 8 angles. The pass across then
    finds only every `step`-th row.
    """
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    _, bin_size, step = _scale_of(scales)
    n_rows = tl.cdiv(height, step)
    out_width = width if DOWN else tl.cdiv(width, step)
    if first_place < n_rows * out_width:
        start = _maps_of(image, n_places)
        maps += start
        places = first_place + tl.arange(0, BLOCK)[:, None]
        y = tl.minimum(places // out_width, n_rows - 1)
        x = places % out_width
        bins = tl.arange(0, 8)[None, :]
        total = tl.zeros((BLOCK, 8), tl.float32)
        reach = 1 - bin_size
        while reach < bin_size:
            weight = 1 - tl.abs(reach) / bin_size
            if DOWN:
                angles = maps + (_within(y * step + reach, height) * width + x)
                from_opposite = tl.abs(tl.abs(tl.load(angles) - bins) - 4)
                total += weight * tl.load(angles + height * width) * tl.maximum(from_opposite - 3, 0.0)
            else:
                total += weight * tl.load(maps + ((y * width + _within(x * step + reach, width)) * 8 + bins))
            reach += 1
        tl.store(out + start + (places * 8 + bins), total, places < n_rows * out_width)


@triton.jit
def _count_along(length: tl.tensor, bin_size: tl.tensor, stride: tl.tensor) -> tl.tensor:
    return tl.cdiv(tl.maximum(length - 3 * bin_size, 0), stride)


@triton.jit
def _squared_length(strips: tl.tuple) -> tl.tensor:
    top, upper, lower, bottom = strips
    return tl.sum(top * top + upper * upper + lower * lower + bottom * bottom, 1)[:, None]


@triton.jit
def _normalized(strips: tl.tuple, least_mass: tl.tensor, ROOT: tl.constexpr) -> tl.tuple:
    """A strip is a row of cells, `(BLOCK, 32)`. So 8 threads share a descriptor's sums, and not 32."""
    mass = tl.sum(strips[0] + strips[1] + strips[2] + strips[3], 1)[:, None]
    most = tl.sqrt(_squared_length(strips)) * _CLIP
    clipped = [tl.sqrt(tl.minimum(strip, most)) if ROOT else tl.minimum(strip, most) for strip in strips]
    # The minimum above drops a NaN pixel's trace, and the mass brings it back.
    factor = tl.where(
        mass < least_mass, 0.0, 1 / tl.maximum(tl.sqrt(_squared_length(clipped)), 1e-30) + 0 * mass
    )
    return [strip * factor for strip in clipped]


@triton.jit(do_not_specialize=[*_OF_A_MAP, "first_scale", "stride"])
def describe_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    n_places: tl.tensor,
    scales: tl.tensor,
    cells: tl.tensor,
    destinations: tl.tensor,
    out_values: tl.tensor,
    out_xy: tl.tensor,
    first_scale: tl.tensor,
    stride: tl.tensor,
    ROOT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Gather 4 x 4 cells of 8 angles, which were pooled at every `step`-th pixel, into each descriptor."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    scale, bin_size, step = _scale_of(scales)
    n_columns = _count_along(width, bin_size, stride)
    count = _count_along(height, bin_size, stride) * n_columns
    if first_place < count:
        places = first_place + tl.arange(0, BLOCK)[:, None]
        rows, live = find_rows(image, first_scale + tl.program_id(1), places, places < count, destinations)
        down, across = places // n_columns, places % n_columns
        top, left = down * stride, across * stride

        channels = tl.arange(0, 32)[None, :]
        line = tl.cdiv(width, step)
        hop, gap = stride // step, bin_size // step
        sources = ((down * line + across) * hop + channels // 8 * gap) * 8 + channels % 8
        cells += _maps_of(image, n_places)
        window = tl.load(scale + _WINDOW + channels // 8)
        strips = [
            tl.load(cells + (sources + row * gap * line * 8), live, 0.0)
            * (window * tl.load(scale + _WINDOW + row))
            for row in (0, 1, 2, 3)
        ]
        strips = _normalized(strips, tl.load(scale + _LEAST_MASS), ROOT)
        for row in tl.static_range(4):
            tl.store(out_values + rows * 128 + row * 32 + channels, strips[row], live)

        # Plain division is approximate, and would move positions across a pyramid's lines.
        to_center = 1.5 * bin_size + 0.5
        tl.store(out_xy + rows * 2, tl.div_rn(left + to_center, width.to(tl.float32)), live)
        tl.store(out_xy + rows * 2 + 1, tl.div_rn(top + to_center, height.to(tl.float32)), live)


@lru_cache
def _table_of_scales(bin_sizes: tuple[int, ...], stride: int) -> np.ndarray[Any, Any]:
    table = np.zeros((len(bin_sizes), _SCALE_FIELDS.value), np.float32)
    for row, bin_size in zip(table, bin_sizes, strict=True):
        gaussian, _, window, least_mass = sift_geometry.filters(bin_size)
        # Votes are pooled only where some descriptor has a cell.
        fields = [bin_size, math.gcd(stride, bin_size), least_mass, len(gaussian), *window, *gaussian]
        row[: len(fields)] = fields
    return table


def _in_runs(
    shapes: Sequence[Shape], count_places: Callable[[Shape], int], n_scales: int
) -> list[list[Shape]]:
    """The images that share the buffers."""
    runs: list[list[Shape]] = []
    room = 0
    for shape in shapes:
        if not runs or count_places(shape) > room:
            runs.append([])
            room = _MOST_PLACES_IN_A_BUFFER // n_scales
        runs[-1].append(shape)
        room -= count_places(shape)
    return runs


def dense_sift(
    pixels: Tensor, sizes: list[int], bin_sizes: list[int], stride: int, root: bool, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    step = min(math.gcd(stride, bin_size) for bin_size in bin_sizes)

    def count_places(shape: Shape) -> int:
        """Room for two floats a pixel, and for 8 in every `step`-th row."""
        _, height, width = shape
        return max(math.ceil(height / 4), math.ceil(height / step)) * width

    @cache
    def count_by_scale(shape: Shape) -> list[int]:
        return [rows * columns for rows, columns in sift_geometry.grids(*shape[1:], bin_sizes, stride)]

    runs = _in_runs(as_shapes(sizes), count_places, len(bin_sizes))
    table, n_rows = image_table(runs, count_places, count_by_scale)
    values, xy = empty_descriptors(pixels, n_rows, DESCRIPTOR_SIZE, chosen)
    if len(values) == 0:
        return values, xy
    results = destinations_of(chosen, n_rows), values, xy
    tables = table.to(pixels.device, non_blocking=True).split([len(shapes) for shapes in runs])
    all_scales = torch.from_numpy(_table_of_scales(tuple(bin_sizes), stride)).to(
        pixels.device, non_blocking=True
    )

    def describe(shapes: list[Shape], its_table: Tensor, first_scale: int, scales: Tensor) -> None:
        n_places = sum(map(count_places, shapes))
        most_pixels = max(height * width for _, height, width in shapes)
        most_rows = max(max(count_by_scale(shape)) for shape in shapes)
        one, other = values.new_empty(2, len(scales), n_places, N_ANGLES)
        on_images = partial(launch_on_images, its_table, block=_PIXELS_AT_ONCE)
        on_maps = partial(on_images, n_scales=len(scales))
        on_images(gray_kernel, most_pixels, pixels.contiguous(), one, white_of(pixels))
        on_maps(smooth_kernel, most_pixels, n_places, scales, one, other, DOWN=True)
        on_maps(smooth_kernel, most_pixels, n_places, scales, other, one, DOWN=False)
        on_maps(gradient_kernel, most_pixels, n_places, one, other)
        for down, across, maps, out in ((step, 1, other, one), (step, step, one, other)):
            most = max(math.ceil(height / down) * math.ceil(width / across) for _, height, width in shapes)
            on_maps(pool_kernel, most, n_places, scales, maps, out, DOWN=maps is other, block=_CELLS_AT_ONCE)
        arguments = n_places, scales, other, *results, first_scale, stride
        on_maps(describe_kernel, most_rows, *arguments, ROOT=root, block=_DESCRIPTORS_AT_ONCE)

    for shapes, its_table in zip(runs, tables, strict=True):
        # Only an image that is a run by itself may have to take its scales a few at a time.
        at_once = max(1, _MOST_PLACES_IN_A_BUFFER // max(1, count_places(shapes[0])))
        for first_scale in range(0, len(bin_sizes), at_once):
            describe(shapes, its_table, first_scale, all_scales[first_scale : first_scale + at_once])
    return values, xy
