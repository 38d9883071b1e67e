"""Where dense SIFT's descriptors lie and what its filters are, for every backend alike.

A descriptor is 4 x 4 cells whose centres lie `bin_size` pixels apart, and descriptors lie `stride`
apart. With `bin_size` 4 and `stride` 6, along a row of 20 pixels:

    pixel                0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19
    descriptor 0's cells x       x       x         x                        centre 6
    descriptor 1's cells             x       x           x           x      centre 12

An image's descriptors are listed scale by scale, and within a scale row by row.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lasc_torch.backends.packing import Shape

N_ANGLES = 8
N_CELLS = 4
DESCRIPTOR_SIZE = N_CELLS * N_CELLS * N_ANGLES
CLIP = 0.2
GRAY_WEIGHTS = (0.299, 0.587, 0.114)
_LEAST_CONTRAST = 0.005


class Filters(NamedTuple):
    """One scale's constants, as in VLFeat's PHOW."""

    gaussian: NDArray[np.float64]
    """Smooths the image."""
    triangle: NDArray[np.float64]
    """Pools the votes about a cell's centre."""
    window: NDArray[np.float64]
    """The weights of the 4 cells along an axis."""
    least_mass: float
    """A descriptor that sums to less is blank."""


@cache
def filters(bin_size: int) -> Filters:
    sigma = bin_size / 6
    reach = math.ceil(3 * sigma)
    gaussian = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    from_cell = np.arange(1 - bin_size, bin_size)
    from_center = from_cell + bin_size * (np.arange(N_CELLS)[:, None] - 1.5)
    return Filters(
        gaussian=gaussian / gaussian.sum(),
        triangle=1 - np.abs(from_cell) / bin_size,
        window=np.exp(-0.5 * (from_center / (1.5 * bin_size)) ** 2).mean(1),
        least_mass=_LEAST_CONTRAST * (3 * bin_size + 1) ** 2,
    )


def count_along(length: int, bin_size: int, stride: int) -> int:
    """How many descriptors fit along an axis of `length` pixels."""
    return max(0, (length - 1 - 3 * bin_size) // stride + 1)


def grids(height: int, width: int, bin_sizes: Sequence[int], stride: int) -> list[tuple[int, int]]:
    """The rows and columns of descriptors at each scale."""
    return [(count_along(height, size, stride), count_along(width, size, stride)) for size in bin_sizes]


def count_descriptors(shape: Shape, bin_sizes: Sequence[int], stride: int) -> int:
    _, height, width = shape
    return sum(rows * columns for rows, columns in grids(height, width, bin_sizes, stride))
