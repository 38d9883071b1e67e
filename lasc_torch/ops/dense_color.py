"""A dense colour descriptor of a batch of images, whatever their sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.backends import color_geometry
from lasc_torch.backends.packing import as_shapes, empty_descriptors, packed
from lasc_torch.backends.registry import choose
from lasc_torch.ops import portable
from lasc_torch.ops.definition import custom_op


def dense_color(
    images: Tensor | Sequence[Tensor], cell_size: int, *, chosen: Tensor | None = None, backend: str = "auto"
) -> tuple[Tensor, Tensor]:
    """Describe each block of 4 x 4 cells by its cells' colours. No gradient reaches the pixels.

    A cell has six numbers: the means, and then the population standard deviations, of the opponent channels
    `(R - G) / sqrt(2)`, `(R + G - 2 B) / sqrt(6)` and `0.5 (R + G + B) / sqrt(3)`. A descriptor has the
    channels `(cell row * 4 + cell column) * 6 + number`, and is not normalised.

    Args:
        images: Each `(1|3, H, W)`, in uint8 or in floats from 0 to 1, all on one device.
            One channel counts as R = G = B.
        cell_size: The side of a cell in pixels. Cells tile an image from its top left corner,
            and a remainder is dropped.
        chosen: Give only these rows of the result, which must rise.

    Returns:
        The float32 descriptors `(N, 96)` and their centres `(N, 2)` in [0, 1]: image by image and
        row by row, one cell apart. An image of fewer than 4 cells along a side gives none.

    Example:
        >>> values, xy = dense_color([torch.rand(3, 13, 17)], 3)
        >>> values.shape, xy[:, 0] * 17
        (torch.Size([2, 96]), tensor([6., 9.]))
    """
    cell_size = checks.integer("cell_size", cell_size)
    if torch.compiler.is_exporting() and isinstance(images, Tensor) and chosen is None:
        return portable.dense_color(images, cell_size)
    return dense_color_op(*packed(images), cell_size, chosen, backend)


def _fake(
    pixels: Tensor, sizes: list[int], cell_size: int, chosen: Tensor | None, backend: str
) -> tuple[Tensor, Tensor]:
    n_rows = sum(color_geometry.count_descriptors(shape, cell_size) for shape in as_shapes(sizes))
    return empty_descriptors(pixels, n_rows, color_geometry.DESCRIPTOR_SIZE, chosen)


@custom_op("dense_color", _fake)
def dense_color_op(
    pixels: Tensor, sizes: list[int], cell_size: int, chosen: Tensor | None, backend: str
) -> tuple[Tensor, Tensor]:
    # The arithmetic is float32 whatever the pixels are.
    run = choose("dense_color", backend, pixels, dtype=torch.float32)
    return run(pixels, sizes, cell_size, chosen)
