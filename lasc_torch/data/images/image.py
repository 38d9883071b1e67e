"""From a path, a PIL image, an array or a tensor to the pixels that a viewer would show."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.backends.devices import is_free_to_read
from lasc_torch.data.faults import InputsError, cause_of
from lasc_torch.data.images.decoders import decode_file, from_pil
from lasc_torch.data.images.levels import interpret, render
from lasc_torch.data.images.ranges import depth_of, require_full_depth
from lasc_torch.data.images.rasters import Raster, check_size, from_array

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any] | Tensor


class UnreadableImageError(InputsError):
    """An image cannot be decoded, or cannot be understood without a value range or a choice of bands.

    It is a `ValueError`. If a list was given, `faults` has a message for the place of each such image.

    Example:
        >>> try:
        ...     load_image("absent.jpg")
        ... except UnreadableImageError as error:
        ...     print(error)
        cannot read the image absent.jpg: No such file or directory
    """


def load_image(
    image: ImageLike,
    max_size: int | None = 640,
    *,
    dtype: torch.dtype | None = None,
    value_range: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
) -> Tensor:
    """Load an image as feature extractors take it.

    EXIF rotation is applied, and an animation gives its first frame. Transparency is laid over white, or over
    black if all that shows is white.

    Args:
        image: A path, a PIL image, or an array or tensor `(H, W)` or with its channels first or last.
        max_size: An image with a longer side than this is scaled down to it. None keeps every size.
        dtype: `torch.uint8` for 0 to 255, or a float type for [0, 1]. With None, an 8-bit image read without
            a `value_range` gives uint8, and any other float32.
        value_range: The stored values that become black and white, such as `(0, 4095)` for 12-bit data.
            Values beyond them are clipped. With None, the stored type's own range; a 16-bit image that would
            then be nearly blank is refused.
        bands: One band to take as grey, or three to take as red, green and blue, counted from 0.
            No band is then taken for transparency.

    Returns:
        The pixels, `(1|3, H, W)`.

    Raises:
        UnreadableImageError: The file is missing or damaged, or needs `value_range` or `bands`.

    Example:
        >>> scan = np.array([[-1000, 0], [500, 3000]], np.int16)
        >>> load_image(scan, value_range=(-1000, 1000))
        tensor([[[0.0000, 0.5000],
                 [0.7500, 1.0000]]])
        >>> load_image(np.zeros((900, 1200, 13), np.uint8), 100, bands=(3, 2, 1), dtype=torch.float32).shape
        torch.Size([3, 75, 100])
    """
    if dtype is not None and not (
        isinstance(dtype, torch.dtype) and (dtype == torch.uint8 or dtype.is_floating_point)
    ):
        raise ValueError(f"dtype must be torch.uint8, one of torch's float types or None; got {dtype!r}")
    pixels, _, depth = ImageSettings(max_size, value_range, bands).read(image)
    if value_range is None:
        with naming(f"the image {image}" if is_path(image) else "the image", is_a_file=False):
            require_full_depth(pixels, depth)
    return pixels if dtype is None else in_dtype(pixels, dtype)


def in_dtype(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """From uint8 or floats in [0, 1] to either."""
    if dtype == pixels.dtype:
        return pixels
    if dtype == torch.uint8:
        return (255 * pixels).round().clamp(0, 255).to(dtype)
    return pixels.to(dtype) / 255 if pixels.dtype == torch.uint8 else pixels.to(dtype)


class Loaded(NamedTuple):
    """An image's pixels, and what they no longer show."""

    pixels: Tensor
    full_size: tuple[int, int]
    """Its height and width before it was scaled down."""
    depth: str
    """One of `ranges.WHITES`."""


@dataclass(frozen=True)
class ImageSettings:
    """How a task reads its images: mostly the arguments of `load_image`, checked once."""

    max_size: int | None = 640
    value_range: Sequence[float] | None = None
    bands: Sequence[int] | None = None
    channel_order: str = "rgb"
    """That of arrays and tensors, unless `bands` names channels. Files and PIL images state their own."""

    def __post_init__(self) -> None:
        checks.one_of("channel_order", self.channel_order, ("rgb", "bgr"))
        if self.max_size is not None:
            checks.positive("max_size", self.max_size)
        # As tuples, the settings can key a cache.
        if self.value_range is not None:
            object.__setattr__(self, "value_range", _checked_range(self.value_range))
        if self.bands is not None:
            object.__setattr__(self, "bands", _checked_bands(self.bands))

    def load(self, image: ImageLike) -> Tensor:
        """The image's pixels, `(1|3, H, W)`."""
        return self.read(image).pixels

    def read(self, image: ImageLike) -> Loaded:
        """What `load` gives, with the image's own size and depth."""
        if isinstance(image, str | os.PathLike):
            with naming(f"the image {os.fspath(image)}"):
                return self._rendered(decode_file(image, self.max_size, self.bands))
        if isinstance(image, Image.Image):
            return self._rendered(from_pil(image, self.max_size))
        loaded = self._read_array(image)
        is_reversed = self.channel_order == "bgr" and self.bands is None
        return loaded._replace(pixels=loaded.pixels.flip(0)) if is_reversed else loaded

    def _read_array(self, image: ImageLike) -> Loaded:
        if isinstance(image, Tensor):
            if not is_free_to_read(image) and self._would_leave_as_it_is(image):
                return Loaded(image, (image.shape[1], image.shape[2]), depth_of(image.dtype))
            image = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
        if not isinstance(image, np.ndarray):
            raise TypeError(f"an image is a path, PIL image, array or tensor; got {type(image).__name__}")
        return self._rendered(from_array(image, any_bands=self.bands is not None))

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raise as `load` would for this file, in less time."""
        with naming(f"the image {os.fspath(path)}"):
            interpret(decode_file(path, None, self.bands, roughly=True), self.value_range, self.bands)

    def _rendered(self, raster: Raster) -> Loaded:
        height, width, _ = raster.values.shape
        check_size(width, height)
        picture = interpret(raster, self.value_range, self.bands)
        pixels = torch.from_numpy(render(picture, self.max_size))
        deep = "uint16" if max(picture.black, picture.white) == 2**16 - 1 else "float32"
        return Loaded(
            pixels, raster.full_size or (height, width), "uint8" if pixels.dtype == torch.uint8 else deep
        )

    def _would_leave_as_it_is(self, image: Tensor) -> bool:
        is_loaded = image.ndim == 3 and len(image) in (1, 3) and image.dtype in (torch.uint8, torch.float32)
        is_small = self.max_size is None or max(image.shape, default=0) <= self.max_size
        return is_loaded and is_small and self.value_range is None and self.bands is None


def is_path(image: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether `image` names a file, and is not the pixels themselves."""
    return isinstance(image, str | os.PathLike)


@contextmanager
def naming(name: str, is_a_file: bool = True) -> Iterator[None]:
    """Name the image in the block's `ValueError`. A decoder that meets a damaged file may raise any type."""
    try:
        yield
    except (Warning, ImportError, UnreadableImageError):
        raise
    except Exception as error:
        if not is_a_file and not isinstance(error, ValueError | OSError):
            raise
        raise UnreadableImageError(f"cannot read {name}: {cause_of(error)}") from error


def _checked_range(value_range: Any) -> tuple[float, float]:
    ends = np.ravel(value_range).tolist()
    is_pair = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
    if not is_pair or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(
            f"value_range must be two numbers, black and then a higher white; got {value_range!r}"
        )
    return float(ends[0]), float(ends[1])


def _checked_bands(bands: Any) -> tuple[int, ...]:
    numbers = np.ravel(bands).tolist()
    if len(numbers) not in (1, 3):
        raise ValueError(
            f"bands must be one band for grey or three for colour, counted from 0; got {bands!r}"
        )
    return tuple(checks.integer("each of the bands", number, low=0) for number in numbers)
