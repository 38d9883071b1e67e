"""Each file holds a known 8-bit picture in some other form. It must come back, or the flag must be named."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import lasc_torch as lt
from tests.data.images.test_images import GRAY, RGB
from tests.helpers import close

pytestmark = pytest.mark.filterwarnings("error")

INFRARED = (255 - GRAY) // 2 + 40
FOUR_BANDS = np.dstack([RGB, INFRARED])
THIRTEEN_BANDS = np.dstack([INFRARED, RGB[:, :, ::-1], *[INFRARED] * 9])
MASK = np.where(GRAY > 128, 255, 0).astype(np.uint8)
OVER_WHITE = np.where(MASK[:, :, None], RGB, 255)


def _tiff(**options):
    return lambda path, values: tifffile.imwrite(path, values, **options)


def _planar(**options):
    return lambda path, values: _tiff(planarconfig="separate", **options)(path, values.transpose(2, 0, 1))


def _pages(path, values):
    tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="minisblack")


def _png(path, values):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def _jpeg2000(path, values):
    path.write_bytes(imagecodecs.jpeg2k_encode(values, codecformat="jp2", reversible=True))


def _pnm(path, values):
    path.write_bytes(f"P{3 + values.ndim} 60 40 65535\n".encode() + values.astype(">u2").tobytes())


def _written(tmp_path, write, values):
    write(tmp_path / "image", values)
    return tmp_path / "image"


def _assert_shows(image, picture, **settings):
    pixels = lt.load_image(image, dtype=torch.float32, **settings)
    close(pixels, np.atleast_3d(picture).transpose(2, 0, 1) / 255, 1e-6)


@pytest.mark.parametrize(
    ("write", "values", "picture"),
    [
        (_planar(photometric="rgb"), RGB * np.uint16(257), RGB),
        (_planar(photometric="rgb"), RGB, RGB),
        (_tiff(byteorder=">", bigtiff=True), RGB * np.uint16(257), RGB),
        (_tiff(compression="lzw", predictor=True, tile=(16, 16)), RGB * np.uint16(257), RGB),
        (_tiff(photometric="minisblack", planarconfig="contig"), RGB * np.uint16(257), RGB),
        (_tiff(photometric="miniswhite"), (255 - GRAY) * np.uint16(257), GRAY),
        (_tiff(photometric="miniswhite"), 255 - GRAY, GRAY),
        (_tiff(), GRAY / 255, GRAY),
        (_tiff(photometric="rgb"), (RGB / 255).astype(np.float32), RGB),
        (_tiff(), GRAY * np.int32(257), GRAY),
        (_tiff(), np.dstack([RGB, MASK]), OVER_WHITE),
        (_tiff(), np.dstack([RGB, MASK]) * np.uint16(257), OVER_WHITE),
        (_tiff(extrasamples=["assocalpha"]), np.dstack([RGB // 2, np.full_like(GRAY, 128)]), RGB // 2 + 127),
        (_png, np.dstack([RGB, MASK]) * np.uint16(257), OVER_WHITE),
        (_png, np.dstack([GRAY, MASK]) * np.uint16(257), np.dstack([GRAY | ~MASK] * 3)),
    ],
)
def test_files_that_say_enough_need_no_flag(write, values, picture, tmp_path):
    _assert_shows(_written(tmp_path, write, values), picture)


@pytest.mark.parametrize("picture", [GRAY, RGB])
@pytest.mark.parametrize("write", [_tiff(), _png, _pnm, _jpeg2000])
def test_twelve_bits_in_sixteen(write, picture, tmp_path):
    path = _written(tmp_path, write, picture * np.uint16(16))
    with pytest.warns(UserWarning, match="--value-range 0,4095"):
        close(lt.load_image(path).amax(), 16 * int(picture.max()) / 65535, 1e-6)
    _assert_shows(path, picture, value_range=(0, 16 * 255))


def test_hot_pixels_and_an_offset_do_not_hide_a_narrow_range():
    with_hot_pixels = GRAY * np.uint16(16)
    with_hot_pixels[:9] = 65535
    with_hot_pixels[20, 20] = 60000
    with pytest.warns(UserWarning, match="0,4095"):
        lt.load_image(with_hot_pixels)
    with pytest.warns(UserWarning, match="nearly blank.*--value-range"):
        lt.load_image(GRAY + np.uint16(29000))


@pytest.mark.parametrize(
    ("values", "value_range"),
    [
        (GRAY * np.int16(8) - 1024, (-1024, 1016)),
        (GRAY.astype(np.int16), (0, 255)),
        (GRAY.astype(np.int32), (0, 255)),
        (GRAY.astype(np.int64), (0, 255)),
        ((GRAY - np.int16(128)).astype(np.int8), (-128, 127)),
        (GRAY + np.uint32(2**31), (2**31, 2**31 + 255)),
        (GRAY.astype(np.float16), (0, 255)),
        (GRAY / 100 + 1e9, (1e9, 1e9 + 2.55)),
    ],
)
def test_types_without_a_usual_range(values, value_range, tmp_path):
    for image in (_written(tmp_path, _tiff(), values), values):
        with pytest.raises(ValueError, match="--value-range"):
            lt.load_image(image)
        _assert_shows(image, GRAY, value_range=value_range)


def test_a_value_range_clips_and_says_what_does_not_fit():
    _assert_shows(GRAY, (GRAY.clip(100, 151) - 100) * 5, value_range=(100, 151))
    with pytest.warns(UserWarning, match="NaN pixels"):
        _assert_shows(np.where(MASK, GRAY, np.nan), GRAY & MASK, value_range=(0, 255))
    with pytest.warns(UserWarning, match="8-bit.*4095"):
        lt.load_image(GRAY, value_range=(0, 4095))


@pytest.mark.parametrize(
    "write", [_tiff(), _tiff(extrasamples=["unspecified"]), _planar(photometric="rgb"), _png]
)
def test_near_infrared_is_not_silently_alpha_or_dropped(write, tmp_path):
    for image in (_written(tmp_path, write, FOUR_BANDS), FOUR_BANDS):
        with pytest.warns(UserWarning, match="--bands"):
            lt.load_image(image)
        _assert_shows(image, RGB, bands=(0, 1, 2))
        _assert_shows(image, FOUR_BANDS[:, :, [3, 0, 1]], bands=(3, 0, 1))


def test_a_value_range_does_not_turn_near_infrared_into_a_veil(tmp_path):
    path = _written(tmp_path, _tiff(), FOUR_BANDS * np.uint16(16))
    with pytest.raises(lt.UnreadableImageError, match="--bands 0,1,2"):
        lt.load_image(path, value_range=(0, 4080))
    _assert_shows(path, RGB, value_range=(0, 4080), bands=(0, 1, 2))


@pytest.mark.parametrize("write", [_tiff(), _tiff(planarconfig="contig"), _planar()])
def test_many_bands(write, tmp_path):
    path = _written(tmp_path, write, THIRTEEN_BANDS)
    with pytest.raises(lt.UnreadableImageError, match=r"13 bands.*--bands"):
        lt.load_image(path)
    for image in (path, THIRTEEN_BANDS, THIRTEEN_BANDS.transpose(2, 0, 1)):
        _assert_shows(image, RGB, bands=(3, 2, 1))
        _assert_shows(image, INFRARED, bands=12)


def test_stacks(tmp_path):
    path = _written(tmp_path, _pages, THIRTEEN_BANDS)
    with pytest.warns(UserWarning, match="several pages.*--bands"):
        _assert_shows(path, INFRARED)
    _assert_shows(path, RGB, bands=(3, 2, 1))
    with pytest.raises(lt.UnreadableImageError, match="band 13"):
        lt.load_image(path, bands=(13,))
    with pytest.warns(UserWarning, match="several pages"):
        _assert_shows(_written(tmp_path, _tiff(), np.stack([RGB, ~RGB])), RGB)


def test_a_thumbnail_makes_no_stack(tmp_path):
    thumbnail = Image.fromarray(GRAY[::4, ::4])
    Image.fromarray(GRAY).save(tmp_path / "a.tif", save_all=True, append_images=[thumbnail])
    _assert_shows(tmp_path / "a.tif", GRAY)


def test_complex_values_are_refused(tmp_path):
    with pytest.raises(lt.UnreadableImageError, match="real numbers"):
        lt.load_image(_written(tmp_path, _tiff(), GRAY.astype(np.complex64)), value_range=(0, 255))
