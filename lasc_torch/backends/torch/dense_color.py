"""Dense colour in two steps: each cell's statistics, and blocks of cells.

`cell_statistics`, `blocks` and `positions` are exported too, so they keep to operators that ONNX has.
"""

from functools import partial

import torch
from torch import Tensor

from lasc_torch.backends import color_geometry
from lasc_torch.backends.color_geometry import DESCRIPTOR_SIZE, N_CELLS, OPPONENT_SCALES
from lasc_torch.backends.packing import as_floats
from lasc_torch.backends.torch.images import describe_packed


def cell_statistics(images: Tensor, cell_size: int) -> Tensor:
    """From `(B, 1|3, H, W)` to `(B, rows of cells, columns of cells, 6)`."""
    rows, columns = (side // cell_size for side in images.shape[2:])
    tiled = as_floats(images[:, :, : rows * cell_size, : columns * cell_size])
    cells = tiled.unflatten(3, (columns, cell_size)).unflatten(2, (rows, cell_size))
    red, green, blue = cells.expand(-1, 3, -1, -1, -1, -1).unbind(1)
    opponents = (red - green, red + green - 2 * blue, red + green + blue)
    means = []
    deviations = []
    for opponent, scale in zip(opponents, OPPONENT_SCALES, strict=True):
        mean, deviation = _mean_and_deviation(opponent)
        means.append(scale * mean)
        deviations.append(scale * deviation)
    return torch.stack([*means, *deviations], 3)


def _mean_and_deviation(cells: Tensor) -> tuple[Tensor, Tensor]:
    """From `(B, rows, cell_size, columns, cell_size)` to `(B, rows, columns)`."""
    # About its own first pixel a flat cell is exactly zero, however its sums are rounded.
    corners = cells[:, :, :1, :, :1]
    offsets = cells - corners
    mean_offsets = offsets.mean(2, keepdim=True).mean(4, keepdim=True)
    variances = (offsets - mean_offsets).square().mean(2).mean(3)
    return (corners + mean_offsets)[:, :, 0, :, 0], variances.sqrt()


def blocks(cells: Tensor) -> Tensor:
    """From the cells' statistics to the descriptors, `(B, N, 96)`."""
    rows, columns = (side - N_CELLS + 1 for side in cells.shape[1:3])
    strips = torch.cat([cells.narrow(2, across, columns) for across in range(N_CELLS)], 3)
    return torch.cat([strips.narrow(1, down, rows) for down in range(N_CELLS)], 3).flatten(1, 2)


def positions(height: int, width: int, cell_size: int, device: torch.device) -> Tensor:
    """The descriptors' centres, `(N, 2)`."""

    def along(count: int, side: int) -> Tensor:
        centers = (torch.arange(count, dtype=torch.float32, device=device) + N_CELLS / 2) * cell_size
        # A GPU divides by a plain number inexactly, which would move positions across a pyramid's lines.
        return centers / torch.full_like(centers, side)

    rows, columns = color_geometry.grid(height, width, cell_size)
    xs, ys = torch.meshgrid(along(columns, width), along(rows, height), indexing="xy")
    return torch.stack([xs, ys], 2).flatten(0, 1)


def dense_color(
    pixels: Tensor, sizes: list[int], cell_size: int, chosen: Tensor | None
) -> tuple[Tensor, Tensor]:
    def fill(images: Tensor, values: Tensor, xy: Tensor) -> None:
        height, width = images.shape[2:]
        values.copy_(blocks(cell_statistics(images, cell_size)))
        xy.copy_(positions(height, width, cell_size, images.device))

    count = partial(color_geometry.count_descriptors, cell_size=cell_size)
    return describe_packed(pixels, sizes, DESCRIPTOR_SIZE, count, fill, chosen)
