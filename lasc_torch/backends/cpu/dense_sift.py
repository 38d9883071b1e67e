"""Dense SIFT."""

from torch import Tensor

from lasc_torch.backends import sift_geometry
from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty
from lasc_torch.backends.packing import as_shapes


def scales(bin_sizes: list[int]) -> list[tuple[int, list[float], list[float], float]]:
    """What the kernels need to know of each scale."""
    each = zip(bin_sizes, map(sift_geometry.filters, bin_sizes), strict=True)
    return [
        (size, filters.gaussian.tolist(), filters.window.tolist(), filters.least_mass)
        for size, filters in each
    ]


def dense_sift(
    pixels: Tensor, sizes: list[int], bin_sizes: list[int], stride: int, root: bool, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    counts = [sift_geometry.count_descriptors(shape, bin_sizes, stride) for shape in as_shapes(sizes)]
    n_rows = sum(counts) if chosen is None else len(chosen)
    described = empty(n_rows, sift_geometry.DESCRIPTOR_SIZE), empty(n_rows, 2)
    native.run("dense_sift", pixels, sizes, scales(bin_sizes), stride, root, chosen, *described)
    return described
