"""What is said of one frame: its score, its verdict, its heat, and its defects as boxes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lasc_torch.learning.estimator import Array

EXCHANGED = (
    "it would pass with red and blue exchanged: either the part has a wrong colour, or the frame has "
    'another channel order (OpenCV\'s need channel_order="bgr")'
)
TOO_SMALL = "each defect is smaller than the least area"


class Defect(NamedTuple):
    """Pixels above the threshold that touch each other."""

    box: tuple[int, int, int, int]
    """Left, top, right and bottom in the frame's pixels. The last two lie just outside, as in a slice."""
    area: int
    """The number of those pixels."""
    score: float
    """Their highest heat."""


@dataclass(frozen=True, eq=False)
class Inspection:
    """One frame's result.

    Attributes:
        score: The peak of the heat. The threshold is 1.
        defective: Whether there are `defects`. It is None if the detector has no threshold.
        defects: The worst first.
        reason: What the boxes do not show, as that the frame is blank; or None.
        heat: `(H, W)`, in units of the threshold.
        size: The frame's height and width.
    """

    score: float
    defective: bool | None
    defects: list[Defect]
    reason: str | None
    heat: Array = field(repr=False)
    size: tuple[int, int] = field(repr=False)


def defects_in(heat: NDArray[np.float32], min_area: float = 0) -> list[Defect]:
    """The connected places of a map that pass 1 and have at least this area, the hottest first.

    Example:
        >>> defects_in(np.array([[0, 1.5, 1.25, 0], [0, 0, 0, 0], [3, 0, 0, 1]]))
        [Defect(box=(0, 2, 1, 3), area=1, score=3.0), Defect(box=(1, 0, 3, 1), area=2, score=1.5)]
    """
    labels, _ = ndimage.label(heat > 1, np.ones((3, 3)))
    defects = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        its_heat = heat[rows, columns][labels[rows, columns] == label]
        if len(its_heat) >= min_area:
            box = (columns.start, rows.start, columns.stop, rows.stop)
            defects.append(Defect(box, len(its_heat), float(its_heat.max())))
    return sorted(defects, key=lambda defect: -defect.score)
