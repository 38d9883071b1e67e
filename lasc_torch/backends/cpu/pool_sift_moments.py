"""From pixels to LASC's sums, with no table of descriptors between."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.dense_sift import scales
from lasc_torch.backends.cpu.memory import empty_moments


def pool_sift_moments(
    pixels: Tensor,
    sizes: list[int],
    bin_sizes: list[int],
    stride: int,
    root: bool,
    position: float,
    centers: Tensor,
    bases: Tensor,
    scale: Tensor,
    k: int,
    cuts_down: list[int],
    cuts_across: list[int],
    n_segments: int,
) -> tuple[Tensor, Tensor, Tensor]:
    sums = empty_moments(n_segments, len(bases), bases.shape[2])
    sift = (pixels, sizes, scales(bin_sizes), stride, root, position)
    native.run("pool_sift_moments", *sift, centers, bases, float(scale), k, cuts_down, cuts_across, sums)
    return sums
