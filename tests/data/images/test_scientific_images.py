"""Each file holds a known 8-bit picture in some other form. It must come back, or the flag must be named."""

import struct
import zlib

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
    path.write_bytes(pytest.importorskip("imagecodecs").png_encode(np.ascontiguousarray(values)))


def _interlaced_png(path, values, first_chunks=()):
    """Neither Pillow nor imagecodecs writes Adam7's seven passes."""
    values = np.atleast_3d(values).astype(values.dtype.newbyteorder(">"))
    height, width, bands = values.shape
    passes = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)
    rows = [b"\0" + row.tobytes() for y, x, down, across in passes for row in values[y::down, x::across]]
    header = struct.pack(">2I5B", width, height, 8 * values.itemsize, (0, 4, 2, 6)[bands - 1], 0, 0, 1)
    chunks = *first_chunks, b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def _jpeg2000(path, values):
    path.write_bytes(
        pytest.importorskip("imagecodecs").jpeg2k_encode(values, codecformat="jp2", reversible=True)
    )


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
        (_interlaced_png, RGB, RGB),
        (_interlaced_png, np.dstack([RGB, MASK]), OVER_WHITE),
        (_interlaced_png, np.dstack([GRAY, MASK]), np.dstack([GRAY | ~MASK] * 3)),
        (_interlaced_png, np.dstack([RGB, MASK]) * np.uint16(257), OVER_WHITE),
    ],
)
def test_files_that_say_enough_need_no_flag(write, values, picture, tmp_path):
    _assert_shows(_written(tmp_path, write, values), picture)


@pytest.mark.parametrize("picture", [GRAY, RGB])
@pytest.mark.parametrize("write", [_tiff(), _png, _interlaced_png, _pnm, _jpeg2000])
def test_twelve_bits_in_sixteen(write, picture, tmp_path):
    path = _written(tmp_path, write, picture * np.uint16(16))
    with pytest.raises(lt.UnreadableImageError, match=r"image: .*--value-range.*0,4095"):
        lt.load_image(path)
    close(lt.load_image(path, value_range=(0, 65535)).amax(), 16 * int(picture.max()) / 65535, 1e-6)
    assert lt.find_unreadable([path]) == {}
    _assert_shows(path, picture, value_range=(0, 16 * 255))


def test_a_png_whose_header_comes_second_keeps_its_low_bits(tmp_path):
    _interlaced_png(tmp_path / "image", RGB * np.uint16(16), [b"prVt" + bytes(20)])
    _assert_shows(tmp_path / "image", RGB, value_range=(0, 16 * 255))


def test_hot_pixels_and_an_offset_do_not_hide_a_narrow_range():
    with_hot_pixels = GRAY * np.uint16(16)
    with_hot_pixels[:9] = 65535
    with_hot_pixels[21, 21] = 60000
    with pytest.raises(ValueError, match="0,4095"):
        lt.load_image(with_hot_pixels)
    with pytest.raises(ValueError, match=r"--value-range.*29\d\d\d,29\d\d\d"):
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
    _assert_shows(np.where(MASK, GRAY, np.nan), GRAY & MASK, value_range=(0, 255))
    with pytest.raises(ValueError, match=r"8 bits.*4095.*--value-range"):
        lt.load_image(GRAY, value_range=(0, 4095))


@pytest.mark.parametrize("write", [_tiff(), _tiff(extrasamples=["unspecified"]), _planar(photometric="rgb")])
def test_a_tiff_s_near_infrared_is_refused_until_the_bands_are_named(write, tmp_path):
    path = _written(tmp_path, write, FOUR_BANDS)
    with pytest.raises(lt.UnreadableImageError, match="--bands 0,1,2"):
        lt.load_image(path)
    _assert_shows(path, RGB, bands=(0, 1, 2))
    _assert_shows(path, FOUR_BANDS[:, :, [3, 0, 1]], bands=(3, 0, 1))


@pytest.mark.parametrize("fourth", [INFRARED, 255 - GRAY, GRAY // 64 + 5, np.zeros_like(GRAY)])
def test_a_fourth_band_that_is_no_opacity_veils_nothing(fourth, tmp_path):
    values = np.dstack([RGB, fourth])
    for image in (_written(tmp_path, _png, values), values, Image.fromarray(values)):
        _assert_shows(image, RGB)
        _assert_shows(image, fourth, bands=3)


@pytest.mark.parametrize("write", [_png, _tiff()])
@pytest.mark.parametrize("opacity", [np.full_like(GRAY, 100), np.tile(np.linspace(0, 255, 60), (40, 1))])
def test_a_veil_and_a_fade_are_opacity(opacity, write, tmp_path):
    values = np.dstack([RGB, opacity.round().astype(np.uint8)])
    expected = Image.alpha_composite(Image.new("RGBA", (60, 40), "white"), Image.fromarray(values))
    pixels = lt.load_image(_written(tmp_path, write, values))
    assert np.abs(pixels.permute(1, 2, 0).numpy() - np.array(expected, int)[:, :, :3]).max() <= 1


@pytest.mark.parametrize("write", [_png, _tiff()])
@pytest.mark.parametrize("strokes", [MASK, np.where(MASK, GRAY, 0)], ids=["hard", "soft"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_lies_on_a_ground_that_shows_it(ink, strokes, write, tmp_path):
    path = _written(tmp_path, write, np.dstack([np.full_like(RGB, ink), strokes]))
    _assert_shows(path, np.dstack([strokes if ink else 255 - strokes] * 3))


def test_one_thin_white_line_on_a_large_clear_ground_shows():
    drawing = np.full((600, 600, 4), (255, 255, 255, 0), np.uint8)
    drawing[301, :, 3] = 255
    _assert_shows(drawing, drawing[:, :, [3, 3, 3]])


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


@pytest.mark.parametrize(
    "write",
    [
        _pages,
        lambda path, values: _tiff(imagej=True)(path, values.transpose(2, 0, 1)),
        lambda path, values: _tiff(volumetric=True, tile=(16, 16, 16))(path, values.transpose(2, 0, 1)),
    ],
)
def test_a_stack_is_refused_until_its_pages_are_named(write, tmp_path):
    path = _written(tmp_path, write, THIRTEEN_BANDS)
    with pytest.raises(lt.UnreadableImageError, match=r"stack.*--bands 0 "):
        lt.load_image(path)
    _assert_shows(path, INFRARED, bands=0)
    _assert_shows(path, RGB, bands=(3, 2, 1))
    with pytest.raises(lt.UnreadableImageError, match="band 13"):
        lt.load_image(path, bands=(13,))


def test_the_bands_of_colour_pages_count_on_past_their_thumbnails(tmp_path):
    first, *others = map(Image.fromarray, [RGB, RGB[::4, ::4], ~RGB, ~RGB[::4, ::4]])
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=others)
    with pytest.raises(lt.UnreadableImageError, match="--bands 0,1,2"):
        lt.load_image(path)
    _assert_shows(path, RGB, bands=(0, 1, 2))
    _assert_shows(path, ~RGB, bands=(3, 4, 5))


def test_a_thumbnail_a_pyramid_and_a_mask_make_no_stack(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GRAY, metadata=None)
        tiff.write(MASK > 0, photometric="mask", subfiletype=4, metadata=None)
        for step in (2, 4):
            tiff.write(GRAY[::step, ::step], subfiletype=1, metadata=None)
    _assert_shows(tmp_path / "a.tif", GRAY)


@pytest.mark.parametrize("kind", ["MPO", "PNG", "WEBP"])
def test_a_phone_s_jpeg_and_an_animation_give_their_first_frame(kind, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a", kind, save_all=True, append_images=[Image.fromarray(~RGB)])
    with Image.open(tmp_path / "a") as image:
        assert image.n_frames == 2
        _assert_shows(tmp_path / "a", np.array(image.convert("RGB")))


def test_complex_values_are_refused(tmp_path):
    with pytest.raises(lt.UnreadableImageError, match="real numbers"):
        lt.load_image(_written(tmp_path, _tiff(), GRAY.astype(np.complex64)), value_range=(0, 255))
