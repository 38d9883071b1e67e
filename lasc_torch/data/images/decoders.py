"""From an image file or a PIL image to a `Raster`. Pillow decodes all that it reads without loss."""

import io
import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from lasc_torch.data.images.rasters import MAX_PIXELS, ON_ITS_SIDE, Raster, check_size, shrunk_size, upright
from lasc_torch.data.images.tiff import TIFF_SIGNATURES, decode_tiff

# Not all of Pillow's: its EPS reader, for one, runs another program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
# The JPEG decoder stops this far above the size wanted, so that the last step is a proper filter's.
_DRAFT_MARGIN = 2
_COMMONEST_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_JPEG2000_SIZE_MARKER = b"\xff\x4f\xff\x51"


def decode_file(
    path: str | os.PathLike[str], max_size: int | None, bands: Sequence[int] | None, *, roughly: bool = False
) -> Raster:
    """Decode a file by its content, whatever its name.

    Args:
        path: The file.
        max_size: The longer side that is wanted. The raster may already be that small.
        bands: The bands that are wanted. Of a stack, no later pages are read.
        roughly: Decode a JPEG at an eighth of its size, which shows the same damage in less time.
    """
    with open(path, "rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
        file.seek(0)
        raster = decode_tiff(file, bands) if is_tiff else None
        if raster is not None:
            return raster
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise ValueError(
                f"it is damaged, or none of {', '.join(_FORMATS)} as Pillow reads them"
            ) from error
        except Image.DecompressionBombError as error:
            raise ValueError(f"it has more than the {MAX_PIXELS:,} pixels that an image may have") from error
        check_size(*image.size)
        values = _deep_colour(image, file)
        if values is not None:
            has_alpha = values.shape[2] in (2, 4)
            return Raster(upright(values, _orientation(image)), "alpha" if has_alpha else "colour")
        if image.format not in ("JPEG", "MPO"):
            return from_pil(image, max_size)
        if roughly:
            image.draft(None, (1, 1))
            return from_pil(image, None)
        return _from_jpeg(image, file, max_size)


def has_a_header(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts as an image does. No pixel is decoded."""
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(4)
        if start.startswith((*TIFF_SIGNATURES, *_COMMONEST_SIGNATURES)):
            return True
        with open(path, "rb") as file:
            return bool(Image.open(file, formats=_FORMATS))
    except Exception:
        return False


def from_pil(image: Image.Image, max_size: int | None) -> Raster:
    """A PIL image's pixels. 8-bit grey and RGB are shrunk here, which saves copying them at full size."""
    check_size(*image.size)
    # Pillow turns a TIFF upright as it loads it.
    image.load()
    orientation = _orientation(image)
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_deep_grey(image, orientation)
    image = _in_rgb_or_grey(image)
    if image.mode == "RGBA":
        return Raster(upright(np.asarray(image), orientation), "alpha")
    return _shrunk(image, image.size, max_size, None, orientation)


def _from_jpeg(image: Any, file: IO[bytes], max_size: int | None) -> Raster:
    """A JPEG decoder can give a half, a quarter or an eighth of the size for less than the whole."""
    full_size: tuple[int, int] = image.size
    width, height = shrunk_size(*full_size, max_size)
    if (width, height) == full_size and image.mode in ("L", "RGB"):
        return Raster(upright(_whole_jpeg(image, _whole(file)), _orientation(image)))
    drafted = image.draft(None, (_DRAFT_MARGIN * width, _DRAFT_MARGIN * height))
    # The last row and column of a draft may be only partly picture.
    box = drafted[1] if drafted else None
    return _shrunk(_in_rgb_or_grey(image), full_size, max_size, box, _orientation(image))


def _whole_jpeg(image: Any, content: bytes) -> NDArray[np.uint8]:
    """Decode straight into an array. Pillow holds the interpreter's lock while it copies pixels out."""
    mode = "L" if image.mode == "L" else "RGBX"
    values = np.empty((image.height, image.width, len(mode)), np.uint8)
    target = Image.frombuffer(mode, image.size, values, "raw", mode, 0, 1)
    try:
        target.frombytes(content, "jpeg", *image.tile[0].args)
    except ValueError as error:
        raise ValueError(f"it is damaged or cut short ({error})") from error
    # An image that has been copied on writing is read-only no more.
    return (values if target.readonly else np.atleast_3d(np.asarray(target)))[:, :, :3]


def _shrunk(
    image: Image.Image,
    full_size: tuple[int, int],
    max_size: int | None,
    box: tuple[float, float, float, float] | None,
    orientation: object,
) -> Raster:
    size = shrunk_size(*full_size, max_size)
    if size != image.size:
        image = image.resize(size, Image.Resampling.BILINEAR, box)
    values = upright(np.atleast_3d(np.asarray(image)), orientation)
    width, height = full_size
    return Raster(values, full_size=(width, height) if orientation in ON_ITS_SIDE else (height, width))


def _orientation(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation)


def _in_rgb_or_grey(image: Image.Image) -> Image.Image:
    """The image in the mode L, RGB or RGBA."""
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profile = io.BytesIO(image.info["icc_profile"])
        try:
            return (
                ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
                or image
            )
        except ImageCms.PyCMSError as error:
            raise ValueError(f"its colour profile is damaged ({error})") from error
    if image.has_transparency_data:
        return image.convert("RGBA")
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _from_deep_grey(image: Image.Image, orientation: object) -> Raster:
    values = upright(np.asarray(image)[:, :, None], orientation)
    if image.mode == "F":
        return Raster(values)
    # Pillow widens a 16-bit PGM to 32 bits.
    if image.mode != "I" or image.format == "PPM":
        values = values.astype(np.uint16)
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], np.uint16(2**16 - 1), values)
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
    return Raster(values, bits=bits if bits < 16 else None)


def _deep_colour(image: Any, file: IO[bytes]) -> NDArray[np.uint16] | None:
    """The values of a file with several bands of 16 bits, of which Pillow would keep the top 8; else None."""
    if image.mode not in ("RGB", "RGBA", "LA") or not image.tile:
        return None
    codec, _, offset, arguments = image.tile[0]
    if image.format == "PNG" and image.png.im_rawmode.endswith(";16B"):
        import imagecodecs

        return imagecodecs.png_decode(_whole(file))
    if image.format == "PPM" and codec == "ppm" and arguments[-1] == 2**16 - 1:
        shape = (image.height, image.width, 3)
        return np.frombuffer(_whole(file), ">u2", np.prod(shape), offset).reshape(shape).astype(np.uint16)
    if image.format == "JPEG2000":
        import imagecodecs

        content = _whole(file)
        # The first band's depth, less one, is the 43rd byte of the code stream.
        if content[content.index(_JPEG2000_SIZE_MARKER) + 42] == 15:
            return imagecodecs.jpeg2k_decode(content)
    return None


def _whole(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
