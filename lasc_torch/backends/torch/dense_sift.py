"""Dense SIFT in three steps: separable filters, orientation votes, and descriptors."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends import sift_geometry
from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.sift_geometry import CLIP, DESCRIPTOR_SIZE, GRAY_WEIGHTS, N_ANGLES, N_CELLS
from lasc_torch.backends.torch.images import describe_packed

# Stands in for zero under a square root, which MKL takes ten times as long over.
_TINY = 1e-24

Vote = Callable[[Tensor], Tensor]
"""`vote`, or a function to take its place."""


def _filter_rows(maps: Tensor, taps: Tensor, step: int) -> Tensor:
    """Filter axis 1. As a weighted sum of whole rows it is exact float32, unlike cuDNN's TF32."""
    n_maps, length = maps.shape[:2]
    centers = torch.arange(0, length, step, device=maps.device)
    reaches = torch.arange(len(taps), device=maps.device) - len(taps) // 2
    first_rows = torch.arange(n_maps, device=maps.device) * length
    rows = (first_rows[:, None, None] + (centers[:, None] + reaches).clamp_(0, length - 1)).flatten(0, 1)
    table = maps.contiguous().view(n_maps * length, -1)
    sums = F.embedding_bag(rows, table, mode="sum", per_sample_weights=taps.expand(rows.shape))
    return sums.view(n_maps, -1, *maps.shape[2:])


def filter_maps(maps: Tensor, taps: Tensor, step: int) -> Tensor:
    """Filter `(B, H, W, ...)` down and across, borders replicated, at every `step`-th pixel."""
    down = _filter_rows(maps, taps, step)
    return _filter_rows(down.transpose(1, 2), taps, step).transpose(1, 2)


def vote(images: Tensor) -> Tensor:
    """Share each gradient's length between its two nearest of 8 angles, `(B, H, W, 8)`."""
    down, across = torch.gradient(images.contiguous(), dim=(1, 2))
    angle = torch.atan2(down, across).mul_(N_ANGLES / (2 * math.pi)).add_(N_ANGLES)[..., None]
    length = down.square_().addcmul_(across, across).add_(_TINY).sqrt_()[..., None]
    lower = angle.long().bitwise_and_(N_ANGLES - 1)
    upper = (lower + 1).bitwise_and_(N_ANGLES - 1)
    upper_share = angle.frac_().mul_(length)
    votes = images.new_zeros(*images.shape, N_ANGLES)
    return votes.scatter_(3, lower, length - upper_share).scatter_(3, upper, upper_share)


def describe(
    cells: Tensor, window: Tensor, hop: int, gap: int, least_mass: float, root: bool, out: Tensor
) -> None:
    """Fill `out`, `(B, rows, columns, 128)`, from pooled votes `(B, h, w, 8)`.

    In `cells`, descriptors lie `hop` apart and a descriptor's cells `gap` apart.
    """
    span = (N_CELLS - 1) * gap + 1
    patches = cells.unfold(1, span, hop).unfold(2, span, hop)[..., ::gap, ::gap]
    histograms = out.unflatten(3, (N_CELLS, N_CELLS, N_ANGLES))
    torch.mul(patches.movedim(3, 5), torch.outer(window, window)[:, :, None], out=histograms)
    blank = out.sum(3, keepdim=True) < least_mass
    out.clamp_(max=torch.linalg.vector_norm(out, dim=3, keepdim=True).mul_(CLIP))
    if root:
        out.add_(_TINY).sqrt_()
    out *= torch.linalg.vector_norm(out, dim=3, keepdim=True).reciprocal_().masked_fill_(blank, 0)


def as_gray(images: Tensor) -> Tensor:
    """From `(B, 1|3, H, W)` in uint8 or floats to `(B, H, W)` in [0, 1]."""
    images = images / 255 if images.dtype == torch.uint8 else images
    if images.shape[1] == 1:
        return images[:, 0]
    red, green, blue = images.unbind(1)
    return (red * GRAY_WEIGHTS[0]).add_(green, alpha=GRAY_WEIGHTS[1]).add_(blue, alpha=GRAY_WEIGHTS[2])


def _fill_scale(gray: Tensor, bin_size: int, stride: int, root: bool, vote: Vote, out: Tensor) -> None:
    filters = sift_geometry.filters(bin_size)
    gaussian, triangle, window = (
        torch.tensor(taps, dtype=gray.dtype, device="cpu").to(gray.device, non_blocking=True)
        for taps in (filters.gaussian, filters.triangle, filters.window)
    )
    # Pool only where some descriptor has a cell.
    spacing = math.gcd(stride, bin_size)
    batch_size = tile_rows(gray, 4 * gray[0].numel())
    for images, descriptors in zip(gray.split(batch_size), out.split(batch_size), strict=True):
        votes = vote(filter_maps(images, gaussian, 1))
        cells = filter_maps(votes, triangle, spacing)
        hop = stride // spacing
        gap = bin_size // spacing
        describe(cells, window, hop, gap, filters.least_mass, root, descriptors)


def _fill_equal_images(
    gray: Tensor, bin_sizes: Sequence[int], stride: int, root: bool, vote: Vote, values: Tensor, xy: Tensor
) -> None:
    """Fill `values`, `(B, N, 128)`, and `xy`, `(B, N, 2)`, for images `(B, H, W)`."""
    start = 0
    for bin_size in bin_sizes:
        grid = [sift_geometry.count_along(side, bin_size, stride) for side in gray.shape[1:]]
        if 0 in grid:
            continue
        scale = slice(start, start + math.prod(grid))
        start = scale.stop
        _fill_scale(gray, bin_size, stride, root, vote, values[:, scale].unflatten(1, grid))
        ys, xs = (
            (torch.arange(count, device=gray.device) * stride + 1.5 * bin_size + 0.5) / side
            for count, side in zip(grid, gray.shape[1:], strict=True)
        )
        xy[:, scale] = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1)


def dense_sift(
    pixels: Tensor,
    sizes: list[int],
    bin_sizes: list[int],
    stride: int,
    root: bool,
    chosen: Tensor | None,
    vote: Vote = vote,
) -> tuple[Tensor, Tensor]:
    def fill(images: Tensor, values: Tensor, xy: Tensor) -> None:
        _fill_equal_images(as_gray(images), bin_sizes, stride, root, vote, values, xy)

    count = partial(sift_geometry.count_descriptors, bin_sizes=bin_sizes, stride=stride)
    return describe_packed(pixels, sizes, DESCRIPTOR_SIZE, count, fill, chosen)
