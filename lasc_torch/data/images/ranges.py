"""The range of levels that a set of images really uses, and stretching images to it.

Twelve bits in a 16-bit file, a thermal camera's frames and dark exposures fill a small part of what their
type holds. An exported graph runs `Stretch` too, so that keeps to operators which ONNX has.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lasc_torch.backends.torch import glance

WHITES = {"uint8": 2**8 - 1, "uint16": 2**16 - 1, "float32": 1}
"""The stored value of white at each depth. Whatever has neither 8 nor 16 bits counts as floats in [0, 1]."""

Ranges = Mapping[str, tuple[float, float]]
"""The stored values of black and white at each depth that training images had, the commonest first."""

# Images that reach higher and span more of their type's range are read as they are.
_DARK = 0.51
_NARROW = 0.125
_FEWEST_STEPS = {"uint8": 3, "uint16": 3, "float32": 1e-5}
_STRAY_SHARE = 0.05
_FARTHEST = (-1, 2)


class Stretch(NamedTuple):
    """From the levels of an image's type to those between a learnt black and white.

    Attributes:
        depth: That of the images which it is for.
        black: The level that becomes 0.
        white: The level that becomes 1.
        widens: Whether the range grows for an image that exceeds it. If not, the excess is kept, up to the
            range's own width, for a scratch on a dark part must stay brighter than any good one.
    """

    depth: str
    black: float
    white: float
    widens: bool

    def __call__(self, pixels: Tensor) -> Tensor:
        """From `(..., 1|3, H, W)` in uint8 or in floats, to floats."""
        if not self.widens:
            return ((_levels(pixels) - self.black) / (self.white - self.black)).clamp(*_FARTHEST)
        low, high = extent(pixels, self.depth)
        black, white = low.clamp(max=self.black), high.clamp(min=self.white)
        return ((_levels(pixels) - black) / (white - black)).clamp(0, 1)


def depth_of(dtype: torch.dtype) -> str:
    """A type's name, as in `WHITES`."""
    return str(dtype).removeprefix("torch.")


def stretch_for(ranges: Ranges, depth: str, widens: bool) -> Stretch | None:
    """How an image of this depth is stretched, if at all. A new depth takes the range of the commonest."""
    known = depth if depth in ranges else next(iter(ranges), depth)
    black, white = (end / WHITES[known] for end in ranges.get(known, (0, WHITES[known])))
    return None if (black, white) == (0, 1) else Stretch(depth, black, white, widens)


def extent(pixels: Tensor, depth: str) -> tuple[Tensor, Tensor]:
    """The lowest and highest level that two neighbours reach in `(..., 1|3, H, W)`, as `(..., 1, 1, 1)`."""
    # In 16 bits the two ends stand for "no data". Scaling down may leave them a rounding short.
    return glance.extent(pixels, 0.5 / WHITES[depth] if depth == "uint16" else None)


def learn_ranges(extents: Iterable[tuple[str, Sequence[float]]]) -> Ranges:
    """The ranges for training images, from the depth and the `extent` of each."""
    by_depth: dict[str, list[Sequence[float]]] = {}
    for depth, ends in extents:
        by_depth.setdefault(depth, []).append(ends)
    depths = sorted(by_depth, key=lambda depth: -len(by_depth[depth]))
    return {depth: _learnt_range(depth, by_depth[depth]) for depth in depths}


def require_full_depth(pixels: Tensor, depth: str) -> None:
    """Refuse a 16-bit image that would be nearly black or blank, where no range has been learnt for it."""
    if depth != "uint16":
        return
    low, high = (round(float(end) * WHITES[depth]) for end in extent(pixels, depth))
    if high - low >= _FEWEST_STEPS[depth] and (high < 2**14 or high - low < 2**12):
        example = f"{low},{high}" if high >= 2**14 else "0,4095" if high < 2**12 else "0,16383"
        raise ValueError(
            f"it uses only {low} to {high} of 16 bits, and would be nearly blank; give black and white with "
            f"--value-range (value_range= in Python), such as {example}, or 0,65535 if it is meant so"
        )


def require_within_range(stretched: Tensor, depth: str) -> None:
    """Refuse an image of a new depth that a `Stretch` has mostly cut off."""
    if ((stretched <= _FARTHEST[0]) | (stretched >= _FARTHEST[1])).float().mean() > 0.5:
        raise ValueError(
            f"it is {depth}, and lies outside the range that was learnt from images of another type; give "
            "black and white with --value-range (value_range= in Python)"
        )


def _learnt_range(depth: str, extents: list[Sequence[float]]) -> tuple[float, float]:
    white = WHITES[depth]
    ends = np.array(extents) * white
    ends = ends if depth == "float32" else ends.round()
    # A blank frame says nothing of the range.
    ends = ends[ends[:, 1] - ends[:, 0] >= _FEWEST_STEPS[depth]]
    if len(ends):
        low = float(np.quantile(ends[:, 0], _STRAY_SHARE, method="nearest"))
        high = float(np.quantile(ends[:, 1], 1 - _STRAY_SHARE, method="nearest"))
        if high <= _DARK * white or high - low <= _NARROW * white:
            return low, high
    return 0.0, float(white)


def _levels(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels
