"""Spatial pyramids.

The lines of all levels cut the image into regions, and every cell is a rectangle of regions. So a
descriptor is pooled once, into its region, however many levels there are.
"""

from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor

from lasc_torch._support import checks

MAX_SIDE = 32
MAX_LEVELS = 16


class _Axis:
    def __init__(self, counts: list[int]) -> None:
        # Halves need no line of their own beside quarters.
        self.finest = [n for n in sorted(set(counts)) if all(m == n or m % n for m in counts)]
        lines = sorted(Fraction(i, n) for n in self.finest for i in range(1, n))
        self.n_bands = len(lines) + 1
        self.spans = {}
        for n in counts:
            edges = [0, *(lines.index(Fraction(i, n)) + 1 for i in range(1, n)), self.n_bands]
            self.spans[n] = [(edges[i], edges[i + 1]) for i in range(n)]

    def band(self, position: Tensor) -> Tensor:
        first, *others = ((position * n).long().clamp(0, n - 1) for n in self.finest)
        return sum(others, first)


class Pyramid:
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

    def regions(self, xy: Tensor) -> Tensor:
        return self._down.band(xy[:, 1]) * self._across.n_bands + self._across.band(xy[:, 0])

    def cells(self, pooled: Tensor, pooling: str) -> Tensor:
        """From `(bags * regions, ...)` to `(bags, cells, ...)`."""
        if self.n_cells == 1:
            return pooled[:, None]
        grid = pooled.unflatten(0, (-1, self._down.n_bands, self._across.n_bands))
        merge = torch.sum if pooling == "sum" else torch.amax
        boxes = (grid[:, top:bottom, left:right] for top, bottom, left, right in self._cells)
        return torch.stack([merge(box, (1, 2)) for box in boxes], 1)
