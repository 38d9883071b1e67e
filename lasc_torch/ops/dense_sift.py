"""VLFeat's dense SIFT of a batch of images, whatever their sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch.backends import sift_geometry
from lasc_torch.backends.packing import as_shapes, empty_descriptors, packed
from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op


def dense_sift(
    images: Tensor | Sequence[Tensor],
    bin_sizes: Sequence[int],
    stride: int,
    *,
    root: bool,
    chosen: Tensor | None = None,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Describe images on a grid at each scale. No gradient reaches the pixels.

    Args:
        images: Each `(1|3, H, W)`, in uint8 or in floats from 0 to 1, all on one device.
        bin_sizes: The side of a cell in pixels, for each scale.
        stride: Pixels between descriptors.
        root: Give RootSIFT in place of unit-length SIFT.
        chosen: Give only these rows of the result, which must rise.

    Returns:
        The float32 descriptors `(N, 128)` and their positions `(N, 2)` in [0, 1]: image by image,
        scale by scale, and row by row.

    Example:
        >>> values, xy = dense_sift([torch.rand(1, 13, 17)], [4], 4, root=True)
        >>> values.shape, xy[:, 0] * 17
        (torch.Size([2, 128]), tensor([ 6.5000, 10.5000]))
    """
    if torch.compiler.is_exporting() and isinstance(images, Tensor) and chosen is None:
        return portable.dense_sift(images, bin_sizes, stride, root)
    pixels, sizes = packed(images)
    return dense_sift_op(pixels, sizes, list(bin_sizes), stride, root, chosen, backend)


def _fake(
    pixels: Tensor,
    sizes: list[int],
    bin_sizes: list[int],
    stride: int,
    root: bool,
    chosen: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    n_rows = sum(sift_geometry.count_descriptors(shape, bin_sizes, stride) for shape in as_shapes(sizes))
    return empty_descriptors(pixels, n_rows, sift_geometry.DESCRIPTOR_SIZE, chosen)


@custom_op("dense_sift", _fake)
def dense_sift_op(
    pixels: Tensor,
    sizes: list[int],
    bin_sizes: list[int],
    stride: int,
    root: bool,
    chosen: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    # The arithmetic is float32 whatever the pixels are.
    run = choose("dense_sift", backend, pixels, dtype=torch.float32)
    return run(pixels, sizes, bin_sizes, stride, root, chosen)
