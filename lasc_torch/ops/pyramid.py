"""Spatial pyramids.

The lines of all levels cut the image into regions, and every cell is a rectangle of regions. So a
descriptor is pooled once, into its region, however many levels there are. The paper's levels are
1 x 1, 3 x 1 and 2 x 2, whose lines at 1/3, 1/2 and 2/3 down and at 1/2 across make eight regions:

    regions     1 x 1      3 x 1             2 x 2
    0 | 1       cell 0:    cell 1: 0 1       cell 4: 0 2     cell 5: 1 3
    2 | 3       all        cell 2: 2 3 4 5
    4 | 5                                    cell 6: 4 6     cell 7: 5 7
    6 | 7                  cell 3: 6 7
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import torch
from torch import Tensor

from lasc_torch._support import checks

MAX_SIDE = 32
MAX_LEVELS = 16


class _Axis:
    """The bands that several cuts into equal cells make along one axis.

    Attributes:
        finest: The cuts that bring lines of their own. Halves bring none beside quarters.
        spans: For each cut, the first band of each cell and the band after its last.
    """

    def __init__(self, cuts: list[int]) -> None:
        self.finest = [cut for cut in sorted(set(cuts)) if all(other == cut or other % cut for other in cuts)]
        lines = sorted(Fraction(line, cut) for cut in self.finest for line in range(1, cut))
        self.n_bands = len(lines) + 1
        self.spans = {}
        for cut in cuts:
            inner_edges = [lines.index(Fraction(line, cut)) + 1 for line in range(1, cut)]
            self.spans[cut] = list(pairwise([0, *inner_edges, self.n_bands]))

    def band(self, position: Tensor) -> Tensor:
        """A position's band is the number of lines before it, over all cuts."""
        first, *others = ((position * cut).long().clamp(0, cut - 1) for cut in self.finest)
        return sum(others, first)


class Pyramid:
    """Levels of `(rows, columns)` cells over an image."""

    def __init__(self, levels: Sequence[Sequence[int]]) -> None:
        if not (
            isinstance(levels, Sequence)
            and 1 <= len(levels) <= MAX_LEVELS
            and all(isinstance(level, Sequence) and len(level) == 2 for level in levels)
        ):
            raise ValueError(
                f"pyramid must be 1 to {MAX_LEVELS} (rows, columns) pairs, "
                f"such as ((1, 1), (2, 2)); got {levels!r}"
            )
        self.levels = tuple(
            tuple(checks.integer("a pyramid level's side", side, 1, MAX_SIDE) for side in level)
            for level in levels
        )
        self._down = _Axis([rows for rows, _ in self.levels])
        self._across = _Axis([columns for _, columns in self.levels])
        self._cells = [
            (*down, *across)
            for rows, columns in self.levels
            for down in self._down.spans[rows]
            for across in self._across.spans[columns]
        ]
        self.n_cells = len(self._cells)
        self.n_regions = self._down.n_bands * self._across.n_bands

    @property
    def cuts(self) -> tuple[list[int], list[int]]:
        """The numbers of equal cells whose lines make the regions: down, and across."""
        return self._down.finest, self._across.finest

    def regions(self, xy: Tensor) -> Tensor:
        """The region of each position, from `(N, 2)` to `(N,)`."""
        return self._down.band(xy[:, 1]) * self._across.n_bands + self._across.band(xy[:, 0])

    def cells(self, pooled: Tensor, pooling: str) -> Tensor:
        """From `(bags * regions, ...)` to `(bags, cells, ...)`, by `"sum"` or by `"max"`."""
        if self.n_cells == 1:
            return pooled[:, None]
        grid = pooled.unflatten(0, (-1, self._down.n_bands, self._across.n_bands))
        merge = torch.sum if pooling == "sum" else torch.amax
        boxes = (grid[:, top:bottom, left:right] for top, bottom, left, right in self._cells)
        return torch.stack([merge(box, (1, 2)) for box in boxes], 1)
