"""From a raster's numbers to levels between black and white: which bands, what range, and opacity.

Where a file leaves one of these open, it is refused or warned about. A warning names no file, so that
Python shows it once and not for every image.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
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
    """

    colour: NDArray[Any]
    black: float
    white: float
    clips: bool
    opacity: NDArray[np.float32] | None
    is_premultiplied: bool


def interpret(raster: Raster, value_range: Sequence[float] | None, bands: Sequence[int] | None) -> Picture:
    """Settle what a raster shows. Every check and warning is here, and none in `render`."""
    if raster.values.dtype.kind not in "buif":
        raise ValueError(f"pixels must be real numbers, such as uint8; got {raster.values.dtype}")
    if raster.has_more_pages:
        _warn(f"a TIFF holds several pages, and the first is taken; choose grey pages with {_BANDS_FLAG}")
    has_alpha = bands is None and raster.layout in ("alpha", "premultiplied alpha")
    colour = raster.values[:, :, :-1] if has_alpha else _chosen_bands(raster, bands)
    opacity = _opacity(raster) if has_alpha else None
    if value_range is None:
        black, white = 0.0, _usual_white(colour, raster.bits)
    else:
        black, white = value_range
        _warn_of_misfits(colour, white)
    if raster.is_negative:
        black, white = white, black
    return Picture(
        colour, black, white, value_range is not None, opacity, raster.layout == "premultiplied alpha"
    )


def render(picture: Picture, max_size: int | None) -> NDArray[Any]:
    """The picture as `(1|3, H, W)`: in uint8 if it is that and has no value range, else in float32."""
    height, width, n_bands = picture.colour.shape
    size = shrunk_size(width, height, max_size)
    stays_uint8 = picture.colour.dtype == np.uint8 and not picture.clips
    if stays_uint8 and picture.opacity is None and picture.black == 0:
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
    """One band in [0, 1], laid over white."""
    values = picture.colour[:, :, band]
    # 32-bit counts and float64 on a large offset would lose their last digits in float32.
    values = values.astype(np.result_type(values.dtype, np.float32))
    if picture.clips:
        low, high = sorted((picture.black, picture.white))
        values = np.nan_to_num(values.clip(low, high), nan=picture.black)
    levels = ((values - picture.black) / (picture.white - picture.black)).astype(np.float32, copy=False)
    if picture.opacity is None:
        return levels
    return (levels if picture.is_premultiplied else levels * picture.opacity) + (1 - picture.opacity)


def _chosen_bands(raster: Raster, bands: Sequence[int] | None) -> NDArray[Any]:
    n_bands = raster.values.shape[2]
    if bands is not None:
        if max(bands) >= n_bands:
            raise ValueError(f"it has no band {max(bands)}, but only {n_bands}; check {_BANDS_FLAG}")
        return raster.values[:, :, list(bands)]
    if raster.layout == "colour and more":
        _warn(f"an image has {n_bands} bands, and the first three are taken; choose them with {_BANDS_FLAG}")
    elif n_bands not in (1, 3):
        raise ValueError(f"it has {n_bands} bands; choose one or three with {_BANDS_FLAG}, as in --bands 0")
    return raster.values[:, :, :3]


def _full_scale(values: NDArray[Any], bits: int | None) -> float:
    if values.dtype.kind in "bf":
        return 1.0
    return float(2 ** (bits or min(16, 8 * values.itemsize)) - 1)


def _opacity(raster: Raster) -> NDArray[np.float32]:
    """The last band as opacity. Writers call any fourth band alpha, so its values must bear that out."""
    with np.errstate(over="ignore", invalid="ignore"):
        opacity = raster.values[:, :, -1].astype(np.float32) / np.float32(
            _full_scale(raster.values, raster.bits)
        )
    least, most = opacity.min(), opacity.max()
    colour_bands = "0,1,2" if raster.values.shape[2] == 4 else "0"
    remedy = f"if it is data, such as near-infrared, choose with {_BANDS_FLAG}, as in --bands {colour_bands}"
    is_dim = raster.values.dtype.kind in "iu" and raster.values.itemsize > 1 and 0 < most < 0.25
    if is_dim or not -_OVERSHOOT <= least <= most <= 1 + _OVERSHOOT:
        raise ValueError(
            f"its last band is marked as opacity, but does not run from clear to opaque; {remedy}"
        )
    # A mask is mostly clear or opaque, with soft edges; a measurement is mostly in between.
    share_between = ((opacity > 0) & (opacity < 1)).mean()
    is_measurement = least < most and share_between > max(0.25, 2 * (opacity >= 1).mean())
    if raster.layout == "alpha" and (is_measurement or most == 0):
        _warn(f"an image's last band is taken for opacity, but does not look like it; {remedy}")
    return opacity


def _usual_white(colour: NDArray[Any], bits: int | None) -> float:
    """The value of white when the user gave no range, or an error if the dtype implies none."""
    kind = colour.dtype.kind
    if kind == "b" or colour.dtype == np.uint8 or bits is not None:
        return _full_scale(colour, bits)
    if kind == "u" and colour.itemsize == 2:
        _warn_if_faint(colour)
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


def _warn_if_faint(colour: NDArray[np.uint16]) -> None:
    """Cameras of 10 to 14 bits, and thermal ones, use a small part of 16 bits."""
    step = max(1, min(colour.shape[:2]) // 64)
    sample = colour[::step, ::step]
    # The two ends of the range often stand for "no data", and a few hot pixels say nothing.
    sample = sample[(sample > 0) & (sample < _WHITE_IN_16_BITS)]
    if not sample.size:
        return
    low, high = np.percentile(sample, [0.5, 99.5])
    if high < 2**14:
        top = next(2**bits - 1 for bits in (8, 12, 14) if high < 2**bits)
        _warn(
            f"a 16-bit image stays within 0 to {top}, and so is read as nearly black; give black and white "
            f"with {_RANGE_FLAG}, as in --value-range 0,{top}, or 0,65535 if it is meant to be dark"
        )
    elif 0 < high - low < 2**12:
        _warn(
            f"a 16-bit image spans under a sixteenth of its range, and so is read as nearly blank; "
            f"give black and white with {_RANGE_FLAG}"
        )


def _warn_of_misfits(colour: NDArray[Any], white: float) -> None:
    if colour.dtype == np.uint8 and white > 2 * 255:
        _warn(f"an 8-bit image is read with a --value-range that reaches {white:g}, and so comes out dark")
    if colour.dtype.kind == "f" and np.isnan(colour).any():
        _warn("an image has NaN pixels, which are read as black")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
