"""Dense SIFT: separable filters, orientation votes, and descriptors."""

import math

import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.torch import dense_sift as in_torch
from lasc_torch.backends.triton.launch import launch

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


@triton.jit(do_not_specialize=["n_out", "length", "out_length"])
def filter_kernel(
    maps: tl.tensor,
    taps: tl.tensor,
    out: tl.tensor,
    n_out: tl.tensor,
    length: tl.tensor,
    out_length: tl.tensor,
    inner: tl.tensor,
    STEP: tl.constexpr,
    N_TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Filter the middle axis of `(outer, length, inner)`."""
    targets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    lines = targets // inner
    base = maps + lines // out_length * length * inner + targets % inner
    first = lines % out_length * STEP - N_TAPS // 2
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(N_TAPS):
        source = tl.minimum(tl.maximum(first + tap, 0), length - 1)
        total += tl.load(taps + tap) * tl.load(base + source * inner, targets < n_out, 0.0)
    tl.store(out + targets, total, targets < n_out)


@triton.jit
def _slope(
    pixels: tl.tensor, live: tl.tensor, place: tl.tensor, length: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    back, ahead = (place > 0).to(tl.int32), (place < length - 1).to(tl.int32)
    rise = tl.load(pixels + ahead * stride, live, 0.0) - tl.load(pixels - back * stride, live, 0.0)
    return rise * tl.where(back + ahead == 2, 0.5, 1.0)


@triton.jit(do_not_specialize=["n_pixels", "height", "width"])
def vote_kernel(
    images: tl.tensor,
    out: tl.tensor,
    n_pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    pixels = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = pixels < n_pixels
    across = _slope(images + pixels, live, pixels % width, width, 1)
    down = _slope(images + pixels, live, pixels // width % height, height, width)
    run, rise = tl.abs(across), tl.abs(down)
    ratio = tl.minimum(run, rise) / tl.maximum(tl.maximum(run, rise), 1e-30)
    angle = tl.zeros((BLOCK,), tl.float32)
    for i in tl.static_range(8):
        angle = angle * ratio * ratio + _ARCTANGENT[i]
    angle = tl.where(rise > run, 2 - angle * ratio, angle * ratio)
    angle = tl.where(across < 0, 4 - angle, angle)
    angle = tl.where(down < 0, 8 - angle, angle)
    bins = tl.arange(0, 8)[None, :]
    apart = tl.abs(angle[:, None] - bins)
    share = tl.maximum(1 - tl.minimum(apart, 8 - apart), 0.0)
    length = tl.sqrt(across * across + down * down)
    tl.store(out + pixels[:, None] * 8 + bins, share * length[:, None], live[:, None])


@triton.jit(do_not_specialize=["n", "rows", "columns", "height", "width"])
def describe_kernel(
    cells: tl.tensor,
    window: tl.tensor,
    out: tl.tensor,
    least_mass: tl.tensor,
    out_stride: tl.tensor,
    n: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    HOP: tl.constexpr,
    GAP: tl.constexpr,
    ROOT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    items = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    image, place = items // (rows * columns), items % (rows * columns)
    channels = tl.arange(0, 128)[None, :]
    cell_row, cell_column = channels // 32, channels // 8 % 4
    y, x = place // columns * HOP + cell_row * GAP, place % columns * HOP + cell_column * GAP
    histogram = tl.load(cells + ((image * height + y) * width + x) * 8 + channels % 8, items < n, 0.0)
    histogram *= tl.load(window + cell_row) * tl.load(window + cell_column)
    mass = tl.sum(histogram, 1)[:, None]
    histogram = tl.minimum(histogram, 0.2 * tl.sqrt(tl.sum(histogram * histogram, 1))[:, None])
    if ROOT:
        histogram = tl.sqrt(histogram)
    length = tl.sqrt(tl.sum(histogram * histogram, 1))[:, None]
    # The minimum above drops a NaN pixel's trace, and the mass brings it back.
    descriptor = tl.where(mass < least_mass, 0.0, histogram / tl.maximum(length, 1e-30) + 0 * mass)
    tl.store(out + image * out_stride + place * 128 + channels, descriptor, items < n)


def _filter_axis(maps: Tensor, taps: Tensor, step: int, axis: int) -> Tensor:
    shape = list(maps.shape)
    shape[axis] = triton.cdiv(shape[axis], step)
    out = maps.new_empty(shape)
    launch(
        filter_kernel, (triton.cdiv(out.numel(), 512),), maps.contiguous(), taps, out,
        out.numel(), maps.shape[axis], shape[axis], math.prod(shape[axis + 1 :]),
        STEP=step, N_TAPS=len(taps), BLOCK=512,
    )  # fmt: skip
    return out


def filter_maps(maps: Tensor, taps: Tensor, step: int) -> Tensor:
    return _filter_axis(_filter_axis(maps, taps, step, 1), taps, step, 2)


def vote(images: Tensor) -> Tensor:
    out, n = images.new_empty(*images.shape, 8), images.numel()
    launch(vote_kernel, (triton.cdiv(n, 256),), images.contiguous(), out, n, *images.shape[1:], BLOCK=256)
    return out


def describe(
    cells: Tensor, window: Tensor, hop: int, gap: int, least_mass: float, root: bool, out: Tensor
) -> None:
    n = math.prod(out.shape[:3])
    launch(
        describe_kernel, (triton.cdiv(n, 16),), cells.contiguous(), window, out, least_mass,
        out.stride(0), n, *out.shape[1:3], *cells.shape[1:3], HOP=hop, GAP=gap, ROOT=root, BLOCK=16,
    )  # fmt: skip


def dense_sift(
    pixels: Tensor, sizes: list[int], bin_sizes: list[int], stride: int, root: bool, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    steps = in_torch.Steps(filter_maps, vote, describe)
    return in_torch.dense_sift(pixels, sizes, bin_sizes, stride, root, chosen, steps)
