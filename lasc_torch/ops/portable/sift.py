"""Dense SIFT as convolutions and gathers. `backends.sift_geometry` says where its descriptors lie."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends import sift_geometry
from lasc_torch.backends.packing import as_floats
from lasc_torch.backends.sift_geometry import CLIP, DESCRIPTOR_SIZE, GRAY_WEIGHTS, N_ANGLES, N_CELLS

_TINY = 1e-20


def dense_sift(images: Tensor, bin_sizes: Sequence[int], stride: int, root: bool) -> tuple[Tensor, Tensor]:
    """The descriptors `(B * N, 128)` and positions `(B * N, 2)` of a batch `(B, 1|3, H, W)`."""
    gray = as_floats(images)
    n_images, n_channels, height, width = images.shape
    if n_channels == 3:
        gray = (gray * gray.new_tensor(GRAY_WEIGHTS)[:, None, None]).sum(1, keepdim=True)
    fitting = [size for size in bin_sizes if sift_geometry.count_along(min(height, width), size, stride)]
    if not fitting:
        raise ValueError(f"an image of {height} x {width} pixels is smaller than a descriptor; use a larger")
    values = torch.cat([_describe_scale(gray, size, stride, root) for size in fitting], 1)
    xy = torch.cat([_positions(gray, size, stride) for size in fitting])
    return values.flatten(0, 1), xy.repeat(n_images, 1)


def _describe_scale(gray: Tensor, bin_size: int, stride: int, root: bool) -> Tensor:
    """From `(B, 1, H, W)` to `(B, N, 128)`."""
    filters = sift_geometry.filters(bin_size)
    smooth = _filtered(gray, gray.new_tensor(filters.gaussian.tolist()), 1)
    # Pool only where some descriptor has a cell.
    spacing = math.gcd(stride, bin_size)
    cells = _filtered(_votes(smooth), gray.new_tensor(filters.triangle.tolist()), spacing).movedim(1, 3)
    cell_offsets = torch.arange(N_CELLS, device=gray.device) * bin_size
    for axis in (1, 2):
        pixels = _first_cells(gray, axis + 1, bin_size, stride)[:, None] + cell_offsets
        cells = cells.index_select(axis, pixels.flatten() // spacing)
    # (B, rows, cell row, columns, cell column, angle) becomes (B, rows, columns, cell row, ...).
    histograms = cells.unflatten(2, (-1, N_CELLS)).unflatten(1, (-1, N_CELLS)).transpose(2, 3)
    window = gray.new_tensor(filters.window.tolist())
    histograms = histograms * (window[:, None, None] * window[:, None])
    return _normalized(histograms.reshape(gray.shape[0], -1, DESCRIPTOR_SIZE), filters.least_mass, root)


def _filtered(maps: Tensor, taps: Tensor, step: int) -> Tensor:
    """Filter `(B, C, H, W)` down and across, borders replicated, at every `step`-th pixel."""
    n_maps = maps.shape[1]
    padded = F.pad(maps, (len(taps) // 2,) * 4, mode="replicate")
    down = F.conv2d(padded, taps[:, None].repeat(n_maps, 1, 1, 1), stride=(step, 1), groups=n_maps)
    return F.conv2d(down, taps.repeat(n_maps, 1, 1, 1), stride=(1, step), groups=n_maps)


def _derivative(images: Tensor, axis: int) -> Tensor:
    """Central differences, and one-sided ones at the two ends."""
    length = images.shape[axis]

    def difference(start: int, gap: int, count: int) -> Tensor:
        return (images.narrow(axis, start + gap, count) - images.narrow(axis, start, count)) / gap

    return torch.cat([difference(0, 1, 1), difference(0, 2, length - 2), difference(length - 2, 1, 1)], axis)


def _votes(images: Tensor) -> Tensor:
    """Share each gradient's length between its two nearest angles: from `(B, 1, H, W)` to `(B, 8, H, W)`."""
    down = _derivative(images, 2)
    across = _derivative(images, 3)
    # ONNX has no atan2, and builds it from a quotient.
    angle = torch.atan2(down, across.masked_fill(across == 0, _TINY)) * (N_ANGLES / (2 * math.pi))
    angle = angle.where(angle >= 0, angle + N_ANGLES)
    apart = (angle - torch.arange(N_ANGLES, device=images.device)[:, None, None]).abs()
    shares = (1 - torch.minimum(apart, N_ANGLES - apart)).relu()
    return shares * (down.square() + across.square()).sqrt()


def _normalized(histograms: Tensor, least_mass: float, root: bool) -> Tensor:
    is_blank = histograms.sum(2, keepdim=True) < least_mass
    clipped = torch.minimum(histograms, CLIP * torch.linalg.vector_norm(histograms, dim=2, keepdim=True))
    if root:
        clipped = clipped.sqrt()
    factors = torch.linalg.vector_norm(clipped, dim=2, keepdim=True).reciprocal()
    return clipped * factors.masked_fill(is_blank, 0)


def _first_cells(images: Tensor, axis: int, bin_size: int, stride: int) -> Tensor:
    """The pixel of each descriptor's first cell along an axis."""
    count = sift_geometry.count_along(images.shape[axis], bin_size, stride)
    return torch.arange(count, device=images.device) * stride


def _positions(images: Tensor, bin_size: int, stride: int) -> Tensor:
    """`(N, 2)`."""
    ys, xs = (
        (_first_cells(images, axis, bin_size, stride) + (1.5 * bin_size + 0.5)) / images.shape[axis]
        for axis in (2, 3)
    )
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1)
