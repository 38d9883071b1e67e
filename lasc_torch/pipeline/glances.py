"""A first look at an image: how large, bright and blank is it?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.backends.packing import Shape, shapes_of
from lasc_torch.ops.glance import glance as measures_of

_LEAST_COLOR = 2.5 / 255


class Glance(NamedTuple):
    """What one image looks like, once it is loaded. Levels run from 0 for black to 1 for white."""

    height: int
    width: int
    brightness: float
    """The mean level."""
    peak: float
    """The highest level."""
    contrast: float
    """The highest level less the lowest, in the channel where that is largest."""
    blankness: float
    """The share of its 16 x 16 tiles in which next to nothing changes."""
    has_color: bool
    """Whether its channels differ by more than the rounding of a grey picture would make them."""
    extent: tuple[float, float]
    """The lowest and the highest level that two neighbours reach."""


def glance(pixels: Tensor) -> Glance:
    """Measure one `(1|3, H, W)` image, in uint8 or in floats."""
    return _as_glance(shapes_of([pixels])[0], measures_of([pixels], backend="torch")[0].tolist())


class Glances(Mapping[int, Glance]):
    """Glances by place. Those of a GPU's batches stay there until one is read, so that no batch waits."""

    def __init__(self) -> None:
        self.known: dict[int, Glance] = {}
        self._unread: list[tuple[Sequence[int], Sequence[Shape], Tensor]] = []

    def take(self, places: Sequence[int], images: Sequence[Tensor]) -> None:
        """Look at a batch, on its device."""
        if not all(place in self.known for place in places):
            self._unread.append((places, shapes_of(images), measures_of(images)))

    def forget(self, places: Sequence[int]) -> None:
        for place in places:
            del self._read()[place]

    def _read(self) -> dict[int, Glance]:
        if self._unread:
            batches, self._unread = self._unread, []
            rows = iter(torch.cat([measures for _, _, measures in batches]).tolist())
            for places, shapes, _ in batches:
                for place, shape in zip(places, shapes, strict=True):
                    self.known.setdefault(place, _as_glance(shape, next(rows)))
        return self.known

    def __getitem__(self, place: int) -> Glance:
        return self._read()[place]

    def __iter__(self) -> Iterator[int]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())


def _as_glance(shape: Shape, measures: list[float]) -> Glance:
    _, height, width = shape
    brightness, peak, contrast, blankness, most_color, low, high = measures
    return Glance(
        height, width, brightness, peak, contrast, blankness, most_color > _LEAST_COLOR, (low, high)
    )
