"""From a path, a PIL image, an array or a tensor to the pixels that a viewer would show."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any] | Tensor

MAX_PIXELS = 80_000_000
# Not all of Pillow's: its EPS reader, for one, runs another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_TIFF_BITS_PER_SAMPLE = 258


class UnreadableImageError(ValueError):
    """An image file cannot be opened or decoded."""


def is_path(image: object) -> bool:
    return isinstance(image, str | os.PathLike)


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it is {width} x {height}, and an image may have 1 to {MAX_PIXELS:,} pixels")


@contextmanager
def opened(path: Any) -> Iterator[Image.Image]:
    """Open a file, and give any failure in the block a message with the path."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            _check_size(*image.size)
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if isinstance(error, UnidentifiedImageError):
            cause = f"it is damaged, or none of {', '.join(_FORMATS)} as Pillow reads them"
        raise UnreadableImageError(f"cannot read the image {os.fspath(path)}: {cause}") from error


def _from_pil(image: Image.Image) -> NDArray[Any]:
    bits = getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, (16,))[0]
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        return np.array(image)
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        hidden = levels == image.info.get("transparency", -1)
        return np.where(hidden, 1, levels / (2 ** min(bits, 16) - 1)).astype(np.float32)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError as error:
            raise ValueError(f"its colour profile is damaged ({error})") from error
    if image.has_transparency_data:
        return np.array(image.convert("RGBA"))
    return np.array(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def _channels_last(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 2:
        return array[:, :, None]
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if first == last:
        trouble = "either axis could hold the channels" if first else "it is no image"
        raise ValueError(
            f"an array of shape {array.shape} cannot be read: {trouble}. "
            "Give (H, W), or 1, 3 or 4 channels first or last."
        )
    return array.transpose(1, 2, 0) if first else array


def _as_floats(pixels: NDArray[Any]) -> NDArray[np.float32]:
    scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    return pixels.astype(np.float32) / np.float32(scale)


def _standard(pixels: NDArray[Any], max_size: int | None) -> Tensor:
    """From `(H, W, C)` to `(1|3, H, W)`: uint8 if nothing had to change, else floats in [0, 1]."""
    height, width, channels = pixels.shape
    _check_size(width, height)
    if pixels.dtype.kind == "f":
        # Resampling overshoots [0, 1] a little; 0..255 and standardised pixels are far outside.
        if not -0.25 <= pixels.min() <= pixels.max() <= 1.25:
            raise ValueError(
                f"float pixels must lie in [0, 1], and these run from {pixels.min():g} to "
                f"{pixels.max():g}; rescale them"
            )
    elif pixels.dtype not in (np.uint8, np.uint16, np.bool_):
        raise ValueError(f"pixels must be uint8, uint16 or floats in [0, 1]; got {pixels.dtype}")
    shrink = 1 if max_size is None else min(1, max_size / max(height, width))
    if shrink == 1 and channels < 4 and pixels.dtype == np.uint8:
        return torch.from_numpy(pixels.transpose(2, 0, 1).copy())
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    planes = []
    for channel in range(min(channels, 3)):
        plane = _as_floats(pixels[:, :, channel])
        if channels == 4:
            opacity = _as_floats(pixels[:, :, 3])
            plane = plane * opacity + (1 - opacity)
        planes.append(np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)))
    return torch.from_numpy(np.stack(planes))


def _is_standard(image: Tensor, max_size: int | None) -> bool:
    small = max_size is None or max(image.shape) <= max_size
    return small and image.ndim == 3 and len(image) in (1, 3) and image.dtype in (torch.uint8, torch.float32)


def _chosen(
    pixels: NDArray[Any], value_range: Sequence[float] | None, bands: Sequence[int] | None
) -> NDArray[Any]:
    if bands is not None:
        pixels = pixels[:, :, list(bands)]
    if value_range is not None:
        low, high = value_range
        pixels = ((pixels.astype(np.float32) - low) / (high - low)).clip(0, 1)
    return pixels


def load_image(
    image: ImageLike,
    max_size: int | None = 640,
    *,
    dtype: torch.dtype | None = None,
    value_range: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
) -> Tensor:
    """An image as a `(1|3, H, W)` tensor that feature extractors take.

    EXIF rotation is applied, transparency is laid over white, and an animation gives its first
    frame. An image whose longer side exceeds `max_size` is scaled down to it.
    """
    if dtype is not None:
        loaded = load_image(image, max_size, value_range=value_range, bands=bands)
        if loaded.dtype == torch.uint8:
            return loaded if dtype == torch.uint8 else (loaded / 255).to(dtype)
        return (loaded * 255).round().clamp(0, 255).to(dtype) if dtype == torch.uint8 else loaded.to(dtype)
    if is_path(image):
        with opened(image) as file:
            return load_image(file, max_size, value_range=value_range, bands=bands)
    if isinstance(image, Image.Image):
        _check_size(*image.size)
        return _standard(_chosen(np.atleast_3d(_from_pil(image)), value_range, bands), max_size)
    if isinstance(image, Tensor):
        if image.is_cuda and _is_standard(image, max_size):
            return image
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray):
        raise TypeError(f"an image is a path, PIL image, array or tensor; got {type(image).__name__}")
    return _standard(_chosen(_channels_last(image), value_range, bands), max_size)


@dataclass(frozen=True)
class ImageSettings:
    """How a task reads its images: the arguments of `load_image`."""

    max_size: int | None = 640
    value_range: Sequence[float] | None = None
    bands: Sequence[int] | None = None

    def load(self, image: ImageLike) -> Tensor:
        """The image as `load_image` gives it with these settings."""
        return load_image(image, self.max_size, value_range=self.value_range, bands=self.bands)
