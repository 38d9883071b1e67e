"""Where the dense colour descriptors lie and what their channels are, for every backend alike.

Square cells tile an image from its top left corner. A descriptor is 4 x 4 cells, and descriptors lie one
cell apart. With `cell_size` 3, along a row of 17 pixels:

    pixel         0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16
    cell          0 0 0 1 1 1 2 2 2 3 3  3  4  4  4
    descriptor 0  x x x x x x x x x x x  x                  centre 6 / 17
    descriptor 1        x x x x x x x x  x  x  x  x         centre 9 / 17

A cell holds the means of the three opponent channels, and then their standard deviations.
"""

import math

from lasc_torch.backends.packing import Shape

N_CELLS = 4
N_STATISTICS = 6
DESCRIPTOR_SIZE = N_CELLS * N_CELLS * N_STATISTICS
OPPONENT_SCALES = (1 / math.sqrt(2), 1 / math.sqrt(6), 0.5 / math.sqrt(3))
"""The factors on `R - G`, `R + G - 2 B` and `R + G + B`. They come last, so that grey gives exact zeros."""


def grid(height: int, width: int, cell_size: int) -> tuple[int, int]:
    """The rows and columns of an image's descriptors."""
    rows, columns = (max(0, side // cell_size - N_CELLS + 1) for side in (height, width))
    return rows, columns


def count_descriptors(shape: Shape, cell_size: int) -> int:
    _, height, width = shape
    return math.prod(grid(height, width, cell_size))
