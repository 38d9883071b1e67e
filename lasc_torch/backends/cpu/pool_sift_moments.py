"""From pixels to LASC's sums, with no table of descriptors between."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.dense_sift import scales
from lasc_torch.backends.cpu.memory import empty, empty_moments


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
    likelihood: tuple[Tensor, Tensor, Tensor, int, float] | None,
    paired: Tensor | None,
    cuts_down: list[int],
    cuts_across: list[int],
    n_segments: int,
    precision: str,
) -> tuple[Tensor, ...]:
    sums = empty_moments(n_segments, len(bases), bases.shape[2])
    products = None
    if paired is not None:
        products = paired, empty(len(sizes) // 3, len(bases), paired.shape[2], paired.shape[2])
    sift = (pixels, sizes, scales(bin_sizes), stride, root, position)
    search = (centers, bases, float(scale), k, likelihood)
    native.run(
        "pool_sift_moments", *sift, *search, cuts_down, cuts_across, precision == "int8", sums, products
    )
    return sums if products is None else (*sums, products[1])
