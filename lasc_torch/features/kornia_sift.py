"""Dense SIFT through kornia: its stock descriptor, and its gradient histograms under VLFeat's pooling."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.packing import packed
from lasc_torch.backends.sift_geometry import DESCRIPTOR_SIZE
from lasc_torch.backends.torch.dense_sift import as_gray, dense_sift
from lasc_torch.ops.positions import grid_positions


@cache
def _module(bin_size: int, stride: int, root: bool, device: torch.device) -> Any:
    from kornia.feature import DenseSIFTDescriptor

    # Its constructor draws from the global generator.
    with torch.random.fork_rng(devices=[]):
        module = DenseSIFTDescriptor(spatial_bin_size=bin_size, stride=stride, rootsift=root, padding=0)
    return module.requires_grad_(False).to(device)


def _first_center(bin_size: int) -> float:
    return 1.5 * bin_size - (0.5 if bin_size % 2 == 0 else 0)


def count_along(length: int, bin_size: int, stride: int) -> int:
    """How many of the stock descriptors fit along an axis of `length` pixels."""
    return max(0, (length - 1 - int(2 * _first_center(bin_size))) // stride + 1)


def stock_descriptors(
    images: Tensor, bin_sizes: Sequence[int], stride: int, root: bool
) -> tuple[Tensor, Tensor]:
    """Kornia's own descriptors `(B, N, 128)` and their positions `(N, 2)`."""
    gray = as_gray(images)
    n_images, height, width = gray.shape
    values = [gray.new_empty(n_images, 0, DESCRIPTOR_SIZE)]
    positions = [gray.new_empty(0, 2)]
    for bin_size in bin_sizes:
        grid = [count_along(side, bin_size, stride) for side in (height, width)]
        if 0 in grid:
            continue
        values.append(_module(bin_size, stride, root, gray.device)(gray[:, None]).flatten(2).mT)
        ys, xs = (torch.arange(n, device=gray.device) * stride + _first_center(bin_size) for n in grid)
        positions.append(grid_positions(ys, xs, height, width))
    # kornia turns NaN pixels into plausible numbers.
    nan_if_any_pixel_is = 0 * gray.sum((1, 2))[:, None, None]
    return torch.cat(values, 1).add_(nan_if_any_pixel_is), torch.cat(positions)


def _vote(smooth: Tensor) -> Tensor:
    # A straight continuation turns kornia's border rule into VLFeat's.
    edge = F.pad(smooth[:, None], (1, 1, 1, 1), "replicate")
    inner = F.pad(smooth[:, None], (1, 1, 1, 1), "reflect")
    histograms = _module(4, 1, False, smooth.device).get_gradient_histograms(2 * edge - inner)
    return histograms[:, :, 1:-1, 1:-1].permute(0, 2, 3, 1)


def vlfeat_descriptors(
    images: Tensor | Sequence[Tensor], bin_sizes: Sequence[int], stride: int, root: bool
) -> tuple[Tensor, Tensor]:
    """VLFeat's descriptors `(B * N, 128)` from kornia's histograms, and their positions `(B * N, 2)`."""
    return dense_sift(*packed(images), list(bin_sizes), stride, root, None, _vote)
