"""From a raster's numbers to levels between black and white: which bands, what range, and opacity.

Where a file leaves one of these open, it is refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lasc_torch.data.images.rasters import Raster, shrunk_size

_BANDS_FLAG = "--bands (bands= in Python), counted from 0"
_RANGE_FLAG = "--value-range LOW,HIGH (value_range= in Python)"
_WHITE_IN_16_BITS = 2**16 - 1
# Resampling overshoots [0, 1] a little, while 0 to 255 and standardised pixels are far outside.
_OVERSHOOT = 0.25
_JUDGED_ROWS = 128
_NEARLY_WHITE = 0.85


@dataclass(frozen=True)
class Picture:
    """A raster whose meaning is settled.

    Attributes:
        colour: `(H, W, 1|3)`, in the stored dtype.
        black: The value that becomes 0.
        white: The value that becomes 1.
        clips: Whether values beyond those two are cut off.
        opacity: `(H, W)` in [0, 1], or None.
        is_premultiplied: Whether `colour` has already been multiplied by the opacity.
        ground: The level that shows through where it is clear.
    """

    colour: NDArray[Any]
    black: float
    white: float
    clips: bool
    opacity: NDArray[np.float32] | None = None
    is_premultiplied: bool = False
    ground: float = 1.0


def interpret(raster: Raster, value_range: Sequence[float] | None, bands: Sequence[int] | None) -> Picture:
    """Settle what a raster shows. Every check is here, and none in `render`."""
    if raster.values.dtype.kind not in "buif":
        raise ValueError(f"pixels must be real numbers, such as uint8; got {raster.values.dtype}")
    has_alpha = bands is None and raster.layout in ("alpha", "premultiplied alpha")
    colour = raster.values[:, :, :-1] if has_alpha else _chosen_bands(raster, bands)
    black, white = value_range or (0.0, _usual_white(colour, raster.bits))
    if colour.dtype == np.uint8 and white > 2 * 255:
        raise ValueError(
            f"it has 8 bits, and would be nearly black in a range that reaches {white:g}; "
            f"give 0,255 with {_RANGE_FLAG}"
        )
    if raster.is_negative:
        black, white = white, black
    picture = Picture(colour, black, white, clips=value_range is not None)
    return _with_opacity(picture, raster) if has_alpha else picture


def render(picture: Picture, max_size: int | None) -> NDArray[Any]:
    """The picture as `(1|3, H, W)`: in uint8 if it is that and has no value range, else in float32."""
    height, width, n_bands = picture.colour.shape
    size = shrunk_size(width, height, max_size)
    stays_uint8 = picture.colour.dtype == np.uint8 and not picture.clips
    if stays_uint8 and picture.opacity is None and picture.black == 0:
        if size == (width, height):
            return picture.colour.transpose(2, 0, 1).copy()
        planes = list(picture.colour.transpose(2, 0, 1))
    else:
        planes = [_levels(picture, band) for band in range(n_bands)]
        if stays_uint8:
            planes = [np.rint(plane.clip(0, 1) * 255).astype(np.uint8) for plane in planes]
    if size != (width, height):
        planes = [
            np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)) for plane in planes
        ]
    pixels = np.empty(
        (1 if n_bands == 1 and picture.opacity is None else 3, *planes[0].shape), planes[0].dtype
    )
    for band, plane in enumerate(pixels):
        plane[:] = planes[band % n_bands]
    return pixels


def _levels(picture: Picture, band: int) -> NDArray[np.float32]:
    """One band in [0, 1], laid over the ground."""
    values = picture.colour[:, :, band]
    # 32-bit counts and float64 on a large offset would lose their last digits in float32.
    values = values.astype(np.result_type(values.dtype, np.float32))
    if picture.clips:
        low, high = sorted((picture.black, picture.white))
        values = np.nan_to_num(values.clip(low, high), nan=picture.black)
    levels = ((values - picture.black) / (picture.white - picture.black)).astype(np.float32, copy=False)
    if picture.opacity is None:
        return levels
    shown = levels if picture.is_premultiplied else levels * picture.opacity
    return shown + picture.ground * (1 - picture.opacity)


def _chosen_bands(raster: Raster, bands: Sequence[int] | None) -> NDArray[Any]:
    n_bands = raster.values.shape[2]
    if bands is not None:
        if max(bands) >= n_bands:
            raise ValueError(f"it has no band {max(bands)}, but only {n_bands}; check {_BANDS_FLAG}")
        return raster.values[:, :, list(bands)]
    if n_bands not in (1, 3):
        raise ValueError(
            f"it has {n_bands} bands; choose one or three with {_BANDS_FLAG}, {_example(raster)}"
        )
    return raster.values


def _example(raster: Raster) -> str:
    return "as in --bands 0,1,2" if raster.values.shape[2] > 3 else "as in --bands 0"


def _full_scale(values: NDArray[Any], bits: int | None) -> float:
    if values.dtype.kind in "bf":
        return 1.0
    return float(2 ** (bits or min(16, 8 * values.itemsize)) - 1)


def _with_opacity(picture: Picture, raster: Raster) -> Picture:
    """The last band as opacity. Writers call any fourth band alpha, so its values must bear that out."""
    with np.errstate(over="ignore", invalid="ignore"):
        opacity = raster.values[:, :, -1].astype(np.float32) / np.float32(
            _full_scale(raster.values, raster.bits)
        )
    least, most = opacity.min(), opacity.max()
    # A band of zeros is padding, as in a screen grab.
    if least == most and most in (0, 1):
        return replace(picture, opacity=np.ones_like(opacity))
    refusal = ValueError(
        "its last band is marked as opacity, but looks like data, such as near-infrared; "
        f"choose with {_BANDS_FLAG}, {_example(raster)}"
    )
    is_dim = raster.values.dtype.kind in "iu" and raster.values.itemsize > 1 and most < 0.25
    if is_dim or not -_OVERSHOOT <= least <= most <= 1 + _OVERSHOOT or most <= 0:
        raise refusal
    is_premultiplied = raster.layout == "premultiplied alpha"
    shown = _shown_colours(picture, opacity, is_premultiplied)
    # A drawing of one colour has all its shape in the opacity, however that looks.
    is_drawing = least == 0 and np.ptp(shown, axis=0).max() < 1 - _NEARLY_WHITE
    if not (is_premultiplied or is_drawing) and _looks_measured(_some(opacity)):
        if raster.may_be_scientific:
            raise refusal
        return replace(picture, opacity=np.ones_like(opacity))
    is_white = np.quantile(shown.min(1), 0.05) > _NEARLY_WHITE and (opacity < most / 2).mean() > 0.1
    return replace(picture, opacity=opacity, is_premultiplied=is_premultiplied, ground=0 if is_white else 1)


def _shown_colours(picture: Picture, opacity: NDArray[np.float32], is_premultiplied: bool) -> NDArray[Any]:
    """The levels of a sample of the more opaque pixels, `(pixels, 1|3)`."""
    is_shown = opacity >= opacity.max() / 2
    rows = _some(np.flatnonzero(is_shown.any(1)))
    values = picture.colour[rows][is_shown[rows]].astype(np.float32)
    levels = (values - picture.black) / (picture.white - picture.black)
    return levels / opacity[rows][is_shown[rows], None] if is_premultiplied else levels


def _some(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[:: max(1, len(rows) // _JUDGED_ROWS)]


def _looks_measured(opacity: NDArray[np.float32]) -> bool:
    """A mask is mostly clear or opaque, a veil is even, and a fade is smooth and ends opaque."""
    is_between = (opacity > 0) & (opacity < 1)
    if is_between.mean() <= max(0.25, 2 * (opacity >= 1).mean()) or np.ptp(opacity[is_between]) == 0:
        return False
    bends = np.abs(np.diff(opacity, 2))[is_between[:, 1:-1]]
    return bool(opacity.max() < 0.98 or bends.sum() > 1.5 / 255 * bends.size)


def _usual_white(colour: NDArray[Any], bits: int | None) -> float:
    """The value of white when the user gave no range, or an error if the dtype implies none."""
    kind = colour.dtype.kind
    if kind == "b" or colour.dtype == np.uint8 or bits is not None:
        return _full_scale(colour, bits)
    if kind == "u" and colour.itemsize == 2:
        return _WHITE_IN_16_BITS
    least, most = colour.min(), colour.max()
    if kind == "f" and -_OVERSHOOT <= least <= most <= 1 + _OVERSHOOT:
        return 1.0
    # Pillow holds 16-bit images in 32-bit integers, and saves them so.
    if kind != "f" and least >= 0 and (most == 0 or 2**14 <= most <= _WHITE_IN_16_BITS):
        return _WHITE_IN_16_BITS
    rule = (
        "float pixels must lie in [0, 1]"
        if kind == "f"
        else f"{colour.dtype.name} pixels, unlike uint8, have no usual range"
    )
    raise ValueError(
        f"{rule}, and these run from {least:g} to {most:g}; give black and white with {_RANGE_FLAG}"
    )
