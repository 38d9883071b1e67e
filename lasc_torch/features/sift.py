"""Dense SIFT at several scales."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from lasc_torch import checks
from lasc_torch.features.base import Features
from lasc_torch.ops import sift
from lasc_torch.ops.backend import BACKENDS, choose
from lasc_torch.ops.memory import large_empty
from lasc_torch.ops.positions import grid_positions

MAX_BIN_SIZE = 128
MAX_SCALES = 32
_LEAST_CONTRAST = 0.005
_DIRICHLET_OFFSET = 1e-3


@cache
def _filters(bin_size: int) -> tuple[NDArray[np.float64], ...]:
    """The Gaussian that smooths the image, the triangle that pools votes, and the cells' weights."""
    sigma = bin_size / 6
    reach = math.ceil(3 * sigma)
    gaussian = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    span = np.arange(1 - bin_size, bin_size)
    from_center = span + bin_size * (np.arange(sift.N_CELLS)[:, None] - 1.5)
    window = np.exp(-0.5 * (from_center / (1.5 * bin_size)) ** 2).mean(1)
    return gaussian / gaussian.sum(), 1 - np.abs(span) / bin_size, window


@cache
def _kornia_descriptor(bin_size: int, stride: int, root: bool, device: torch.device) -> nn.Module:
    from kornia.feature import DenseSIFTDescriptor

    # Its constructor draws from the global generator.
    with torch.random.fork_rng(devices=[]):
        module = DenseSIFTDescriptor(spatial_bin_size=bin_size, stride=stride, rootsift=root, padding=0)
    return module.requires_grad_(False).to(device)


class DenseSIFT(Features):
    """Dense SIFT: by default VLFeat's PHOW descriptor, which the LASC paper used, as RootSIFT.

    A descriptor covers 4 x 4 cells and has the channels `(cell row * 4 + cell column) * 8 + angle`.
    It is zero where the image is flat. A bag lists them scale by scale, in row-major order; an image
    smaller than a descriptor gives an empty bag. No gradient reaches the pixels.

    Args:
        bin_sizes: The side of a cell in pixels, for each scale.
        stride: Pixels between descriptors.
        transform: `"root"` for RootSIFT, `"plain"` for unit-length SIFT, or `"dirichlet"` for
            Kobayashi's `log(h + 0.001)` of the L1-normalised histogram, centred and at unit length.
        descriptor: `"vlfeat"`, or `"kornia"` for kornia's stock descriptor, in its channel order.
        backend: `"auto"`, `"torch"`, `"triton"`, or `"kornia"`, which takes the gradient histograms
            from kornia. The others compute the same histograms, faster.

    Example:
        >>> DenseSIFT()(torch.rand(2, 3, 64, 48))
        Bags(2 bags, 678 descriptors of 128 dimensions, cpu)
    """

    out_features = 128

    def __init__(
        self,
        bin_sizes: Sequence[int] = (4, 6, 8, 10, 12),
        stride: int = 4,
        *,
        transform: str = "root",
        descriptor: str = "vlfeat",
        backend: str = "auto",
    ) -> None:
        super().__init__()
        checks.integer("the number of bin_sizes", len(bin_sizes), 1, MAX_SCALES)
        self.bin_sizes = tuple(checks.integer("a bin size", b, 1, MAX_BIN_SIZE) for b in bin_sizes)
        self.stride = checks.integer("stride", stride)
        self.transform = checks.one_of("transform", transform, ("root", "plain", "dirichlet"))
        self.descriptor = checks.one_of("descriptor", descriptor, ("vlfeat", "kornia"))
        self.backend = checks.one_of("backend", backend, (*BACKENDS, "kornia"))
        if descriptor == "kornia" and backend == "triton":
            raise ValueError("descriptor='kornia' has no Triton form; use backend='auto'")

    def settings(self) -> dict[str, Any]:
        names = ("bin_sizes", "stride", "transform", "descriptor", "backend")
        return {name: getattr(self, name) for name in names}

    def count(self, height: int, width: int) -> int:
        """How many descriptors an image of this size gives."""
        return sum(self._along(height, b) * self._along(width, b) for b in self.bin_sizes)

    def _first_center(self, bin_size: int) -> float:
        return 1.5 * bin_size - (0.5 if self.descriptor == "kornia" and bin_size % 2 == 0 else 0)

    def _along(self, length: int, bin_size: int) -> int:
        return max(0, (length - 1 - int(2 * self._first_center(bin_size))) // self.stride + 1)

    @torch.no_grad()
    def _describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        n_images, channels, height, width = images.shape
        gray = images[:, 0]
        if channels == 3:
            gray = (gray * 0.299).add_(images[:, 1], alpha=0.587).add_(images[:, 2], alpha=0.114)
        values = large_empty(gray, n_images, self.count(height, width), self.out_features)
        fill = self._fill_vlfeat if self.descriptor == "vlfeat" else self._fill_kornia
        # One small batch's votes stay in a CPU's cache.
        step = max(1, (2**18 if gray.is_cpu else 2**24) // max(1, height * width))
        positions, start = [], 0
        for bin_size in self.bin_sizes:
            grid = self._along(height, bin_size), self._along(width, bin_size)
            first = self._first_center(bin_size)
            ys, xs = (torch.arange(n, device=gray.device) * self.stride + first for n in grid)
            positions.append(grid_positions(ys, xs, height, width))
            out = values[:, start : start + math.prod(grid)].unflatten(1, grid)
            start += math.prod(grid)
            for i in range(0, n_images if out.numel() else 0, step):
                fill(gray[i : i + step], bin_size, out[i : i + step])
        if self.transform == "dirichlet":
            values.square_().div_(_DIRICHLET_OFFSET).log1p_()
            values -= values.mean(2, keepdim=True)
            values /= torch.linalg.vector_norm(values, dim=2, keepdim=True).clamp_(min=1e-3)
        return values, torch.cat(positions)

    def _fill_vlfeat(self, gray: Tensor, bin_size: int, out: Tensor) -> None:
        gaussian, triangle, window = (
            torch.tensor(taps, dtype=gray.dtype, device="cpu").to(gray.device, non_blocking=True)
            for taps in _filters(bin_size)
        )
        backend = "auto" if self.backend == "kornia" else self.backend
        filter_maps = choose(sift.filter_maps, backend, gray)
        smooth = filter_maps(gray, gaussian, 1)
        if self.backend == "kornia":
            kornia: Any = _kornia_descriptor(bin_size, self.stride, False, gray.device)
            # A straight continuation turns kornia's border rule into VLFeat's.
            edge, inner = (F.pad(smooth[:, None], (1, 1, 1, 1), mode) for mode in ("replicate", "reflect"))
            votes = kornia.get_gradient_histograms(2 * edge - inner)[:, :, 1:-1, 1:-1].permute(0, 2, 3, 1)
        else:
            votes = choose(sift.vote, backend, gray)(smooth)
        # Pool only where some descriptor has a cell.
        step = math.gcd(self.stride, bin_size)
        cells = filter_maps(votes, triangle, step)
        least_mass = _LEAST_CONTRAST * (3 * bin_size + 1) ** 2
        hop, gap, root = self.stride // step, bin_size // step, self.transform != "plain"
        choose(sift.describe, backend, gray)(cells, window, hop, gap, least_mass, root, out)

    def _fill_kornia(self, gray: Tensor, bin_size: int, out: Tensor) -> None:
        kornia = _kornia_descriptor(bin_size, self.stride, self.transform != "plain", gray.device)
        out.copy_(kornia(gray[:, None]).permute(0, 2, 3, 1))
        # kornia turns NaN pixels into plausible numbers.
        out += 0 * gray.sum((1, 2)).view(-1, 1, 1, 1)
