"""An image's numbers as they were stored, and what the file says about their meaning."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

MAX_PIXELS = 80_000_000
_MOST_BANDS = 16
ON_ITS_SIDE = (5, 6, 7, 8)
"""The EXIF orientations that exchange the width and the height."""

Layout = Literal["colour", "alpha", "premultiplied alpha", "bands"]
"""What the bands are: grey or RGB; those and an opacity; or any others."""


@dataclass(frozen=True)
class Raster:
    """A decoded image, upright, before any choice of bands or of a value range.

    Attributes:
        values: `(H, W, bands)`, in the stored dtype.
        layout: What the bands are.
        bits: How many of an integer's bits the file says it uses, if fewer than all.
        is_negative: Whether 0 stands for white.
        may_be_scientific: Whether its format is one in which a fourth band is often a measurement.
        full_size: Its height and width before the decoder shrank it, if it may have.
    """

    values: NDArray[Any]
    layout: Layout = "colour"
    bits: int | None = None
    is_negative: bool = False
    may_be_scientific: bool = False
    full_size: tuple[int, int] | None = None


def check_size(width: int, height: int) -> None:
    """Refuse an empty image, or one whose decoding could exhaust the memory."""
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it is {width} x {height}, and an image may have 1 to {MAX_PIXELS:,} pixels")


def shrunk_size(width: int, height: int, max_size: int | None) -> tuple[int, int]:
    """The `(width, height)` of an image once its longer side is at most `max_size`."""
    if max_size is None or max(width, height) <= max_size:
        return width, height
    scale = max_size / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def upright(values: NDArray[Any], orientation: object) -> NDArray[Any]:
    """A view of `(H, W, bands)` turned as an EXIF orientation says. An invalid one changes nothing."""
    if orientation in ON_ITS_SIDE:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


def has_bands_last(shape: tuple[int, ...]) -> bool:
    """Whether three axes are `(H, W, bands)`. The bands are the axis beside a square, or the shortest."""
    first, middle, last = shape
    if middle == last:
        return False
    return first == middle or last < first


def is_one_image(shape: tuple[int, ...]) -> bool:
    """Whether an array that stands in place of a list is one image, and no batch along its first axis."""
    if len(shape) != 3:
        return len(shape) == 2
    first, width, last = shape
    if last in (1, 3, 4) or (has_bands_last(shape) and last < _MOST_BANDS and 2 * last < width):
        return True
    if first == 3:
        raise ValueError(
            f"an array of shape {tuple(shape)} could be one colour image or three grey ones; "
            "give [array] for one, or list(array) for three"
        )
    return False


def from_array(array: NDArray[Any], any_bands: bool) -> Raster:
    """An array with its channels first or last. With `any_bands` it may have other than 1, 3 or 4."""
    if array.ndim == 2:
        return Raster(array[:, :, None])
    fits_first = array.ndim == 3 and array.shape[0] in (1, 3, 4)
    fits_last = array.ndim == 3 and array.shape[2] in (1, 3, 4)
    if fits_first != fits_last:
        values = array if fits_last else array.transpose(1, 2, 0)
        return Raster(values, "alpha" if values.shape[2] == 4 else "colour")
    if array.ndim == 3 and any_bands and array.shape[0] != array.shape[2]:
        return Raster(array if has_bands_last(array.shape) else array.transpose(1, 2, 0), "bands")
    trouble = "either axis could hold the channels" if fits_first else "it is no image"
    raise ValueError(
        f"an array of shape {array.shape} cannot be read: {trouble}. "
        "Give (H, W), or 1, 3 or 4 channels first or last, or choose among more with bands=."
    )
