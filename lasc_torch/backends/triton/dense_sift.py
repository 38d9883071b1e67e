"""Dense SIFT of a batch of images, in six launches for each scale whatever their sizes.

Every map of the batch lies in one buffer, image after image, and `image_table` tells each program where.
"""

import math
from collections.abc import Sequence
from functools import partial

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

_PIXELS_AT_ONCE = 256
_DESCRIPTORS_AT_ONCE = 16
# The buffers take 72 bytes a pixel.
_MOST_PIXELS_IN_A_RUN = 2**25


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
    tl.store(out + tl.load(image + FIRST_PLACE) + places, gray / white, live)


@triton.jit(
    do_not_specialize=["n_fields", "programs_per_image", "n_taps", "step"],
    do_not_specialize_on_alignment=["taps"],
)
def filter_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    maps: tl.tensor,
    out: tl.tensor,
    taps: tl.tensor,
    n_taps: tl.tensor,
    step: tl.tensor,
    DOWN: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Filter maps of `LANES` numbers a pixel along one axis, at every `step`-th pixel, borders replicated.

    The pass down comes first, so the pass across finds only every `step`-th row.
    """
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    out_width = width if DOWN else tl.cdiv(width, step)
    n_places = tl.cdiv(height, step) * out_width
    if first_place < n_places:
        places = first_place + tl.arange(0, BLOCK)
        live = (places < n_places)[:, None]
        y = places // out_width
        x = places % out_width
        first_pixel = tl.load(image + FIRST_PLACE)
        lanes = tl.arange(0, LANES)[None, :]
        total = tl.zeros((BLOCK, LANES), tl.float32)
        tap = 0
        while tap < n_taps:
            reach = tap - n_taps // 2
            if DOWN:
                sources = tl.minimum(tl.maximum(y * step + reach, 0), height - 1) * width + x
            else:
                sources = y * width + tl.minimum(tl.maximum(x * step + reach, 0), width - 1)
            total += tl.load(taps + tap) * tl.load(
                maps + (first_pixel + sources)[:, None] * LANES + lanes, live, 0.0
            )
            tap += 1
        tl.store(out + (first_pixel + places)[:, None] * LANES + lanes, total, live)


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


@triton.jit(do_not_specialize=["n_fields", "programs_per_image"])
def vote_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    smooth: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Share each gradient's length between its two nearest of 8 angles."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    if first_place < height * width:
        places = first_place + tl.arange(0, BLOCK)
        live = places < height * width
        pixels = tl.load(image + FIRST_PLACE) + places
        across = _slope(smooth + pixels, live, places % width, width, 1)
        down = _slope(smooth + pixels, live, places // width, height, width)
        bins = tl.arange(0, 8)[None, :]
        apart = tl.abs(_angle(across, down)[:, None] - bins)
        share = tl.maximum(1 - tl.minimum(apart, 8 - apart), 0.0)
        length = tl.sqrt(across * across + down * down)
        tl.store(out + pixels[:, None] * 8 + bins, share * length[:, None], live[:, None])


@triton.jit
def _count_along(length: tl.tensor, bin_size: tl.tensor, stride: tl.tensor) -> tl.tensor:
    return tl.cdiv(tl.maximum(length - 3 * bin_size, 0), stride)


@triton.jit
def _normalized(histograms: tl.tensor, least_mass: tl.tensor, ROOT: tl.constexpr) -> tl.tensor:
    mass = tl.sum(histograms, 1)[:, None]
    clipped = tl.minimum(histograms, tl.sqrt(tl.sum(histograms * histograms, 1))[:, None] * _CLIP)
    if ROOT:
        clipped = tl.sqrt(clipped)
    length = tl.sqrt(tl.sum(clipped * clipped, 1))[:, None]
    # The minimum above drops a NaN pixel's trace, and the mass brings it back.
    return tl.where(mass < least_mass, 0.0, clipped / tl.maximum(length, 1e-30) + 0 * mass)


@triton.jit(
    do_not_specialize=["n_fields", "programs_per_image", "scale", "bin_size", "stride", "step"],
    do_not_specialize_on_alignment=["window"],
)
def describe_kernel(
    table: tl.tensor,
    n_fields: tl.tensor,
    programs_per_image: tl.tensor,
    cells: tl.tensor,
    window: tl.tensor,
    destinations: tl.tensor,
    out_values: tl.tensor,
    out_xy: tl.tensor,
    least_mass: tl.tensor,
    scale: tl.tensor,
    bin_size: tl.tensor,
    stride: tl.tensor,
    step: tl.tensor,
    ROOT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Gather 4 x 4 cells of 8 angles, which were pooled at every `step`-th pixel, into each descriptor."""
    image, height, width, first_place = find_image(table, n_fields, programs_per_image, BLOCK)
    n_columns = _count_along(width, bin_size, stride)
    count = _count_along(height, bin_size, stride) * n_columns
    if first_place < count:
        places = first_place + tl.arange(0, BLOCK)[:, None]
        rows, live = find_rows(image, scale, places, places < count, destinations)
        top = places // n_columns * stride
        left = places % n_columns * stride

        channels = tl.arange(0, 128)[None, :]
        cell_row = channels // 32
        cell_column = channels // 8 % 4
        y = top // step + cell_row * (bin_size // step)
        x = left // step + cell_column * (bin_size // step)
        sources = tl.load(image + FIRST_PLACE) + y * tl.cdiv(width, step) + x
        histograms = tl.load(cells + sources * 8 + channels % 8, live, 0.0)
        histograms *= tl.load(window + cell_row) * tl.load(window + cell_column)
        tl.store(out_values + rows * 128 + channels, _normalized(histograms, least_mass, ROOT), live)

        # Plain division is approximate, and would move positions across a pyramid's lines.
        to_center = 1.5 * bin_size + 0.5
        tl.store(out_xy + rows * 2, tl.div_rn(left + to_center, width.to(tl.float32)), live)
        tl.store(out_xy + rows * 2 + 1, tl.div_rn(top + to_center, height.to(tl.float32)), live)


class _Run:
    """Images that are described together, and their buffers."""

    def __init__(self, table: Tensor, shapes: Sequence[Shape], pixels: Tensor) -> None:
        self.shapes = shapes
        n_pixels = sum(height * width for _, height, width in shapes)
        self.gray = pixels.new_empty(n_pixels, 1, dtype=torch.float32)
        self.smooth = torch.empty_like(self.gray)
        self.votes = self.gray.new_empty(n_pixels, N_ANGLES)
        self.filtered_down = torch.empty_like(self.votes)
        self._launch = partial(launch_on_images, table, block=_PIXELS_AT_ONCE)
        self._launch(gray_kernel, self._most_pixels(), pixels, self.gray, white_of(pixels))

    def pooled_votes(self, gaussian: Tensor, triangle: Tensor, step: int) -> Tensor:
        """One scale's cells, at every `step`-th pixel. The next call overwrites them."""
        self._filter(self.gray, self.smooth, gaussian, 1)
        self._launch(vote_kernel, self._most_pixels(), self.smooth, self.votes)
        self._filter(self.votes, self.votes, triangle, step)
        return self.votes

    def _filter(self, maps: Tensor, out: Tensor, taps: Tensor, step: int) -> None:
        down = (maps, self.filtered_down, taps, len(taps), step)
        across = (self.filtered_down, out, taps, len(taps), step)
        self._launch(filter_kernel, self._most_pixels(step, 1), *down, DOWN=True, LANES=maps.shape[1])
        self._launch(filter_kernel, self._most_pixels(step, step), *across, DOWN=False, LANES=maps.shape[1])

    def _most_pixels(self, step_down: int = 1, step_across: int = 1) -> int:
        return max(
            math.ceil(height / step_down) * math.ceil(width / step_across) for _, height, width in self.shapes
        )


def _in_runs(shapes: Sequence[Shape]) -> list[list[Shape]]:
    runs: list[list[Shape]] = []
    room = 0
    for shape in shapes:
        _, height, width = shape
        if not runs or height * width > room:
            runs.append([])
            room = _MOST_PIXELS_IN_A_RUN
        runs[-1].append(shape)
        room -= height * width
    return runs


def _taps(bin_sizes: Sequence[int], device: torch.device) -> list[Sequence[Tensor]]:
    """Each scale's Gaussian, triangle and window, from one upload."""
    arrays = [taps for bin_size in bin_sizes for taps in sift_geometry.filters(bin_size)[:3]]
    joined = torch.from_numpy(np.concatenate(arrays, dtype=np.float32)).to(device, non_blocking=True)
    parts = joined.split([len(taps) for taps in arrays])
    return [parts[first : first + 3] for first in range(0, len(parts), 3)]


def dense_sift(
    pixels: Tensor, sizes: list[int], bin_sizes: list[int], stride: int, root: bool, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    def count_by_scale(shape: Shape) -> list[int]:
        return [sift_geometry.count_descriptors(shape, [bin_size], stride) for bin_size in bin_sizes]

    runs = _in_runs(as_shapes(sizes))
    table, n_rows = image_table(runs, lambda shape: math.prod(shape[1:]), count_by_scale)
    values, xy = empty_descriptors(pixels, n_rows, DESCRIPTOR_SIZE, chosen)
    if len(values) == 0:
        return values, xy
    destinations = destinations_of(chosen, n_rows)
    tables = table.to(pixels.device, non_blocking=True).split([len(shapes) for shapes in runs])
    taps = _taps(bin_sizes, pixels.device)
    for shapes, its_table in zip(runs, tables, strict=True):
        run = _Run(its_table, shapes, pixels.contiguous())
        for scale, bin_size in enumerate(bin_sizes):
            gaussian, triangle, window = taps[scale]
            # Pool only where some descriptor has a cell.
            step = math.gcd(stride, bin_size)
            launch_on_images(
                its_table,
                describe_kernel,
                max(sift_geometry.count_descriptors(shape, [bin_size], stride) for shape in shapes),
                run.pooled_votes(gaussian, triangle, step),
                window,
                destinations,
                values,
                xy,
                sift_geometry.filters(bin_size).least_mass,
                scale,
                bin_size,
                stride,
                step,
                block=_DESCRIPTORS_AT_ONCE,
                ROOT=root,
            )
        # Free its buffers before the next run takes its own.
        del run
    return values, xy
