import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from lasc_torch.data.folders import find_images
from tests.helpers import close

RGB = np.array(Image.fromarray(load_sample_image("china.jpg")).resize((60, 40)))
GRAY = RGB[:, :, 1]


def _floats(image, max_size=None):
    return lt.load_image(image, max_size, dtype=torch.float32)


@pytest.mark.parametrize("max_size", [None, 25])
def test_every_form_of_a_picture_agrees(tmp_path, max_size):
    Image.fromarray(RGB).save(path := tmp_path / "really a png.JPG", "PNG")
    tensor = torch.tensor(RGB)
    expected = _floats(str(path), max_size)
    assert expected.shape == ((3, 17, 25) if max_size else (3, 40, 60))
    for form in (
        path,
        Image.open(path),
        RGB,
        RGB / 255,
        tensor,
        tensor.permute(2, 0, 1) / 255,
        RGB * np.uint16(257),
    ):
        # Shrinking in uint8 rounds once for each axis.
        close(_floats(form, max_size), expected, 1 / 255 if max_size else 1e-6)


def test_files_give_what_a_viewer_shows(tmp_path):
    picture, exif = Image.fromarray(RGB), Image.Exif()
    exif[0x0112] = 6
    clear = np.dstack([RGB, np.where(GRAY > 128, 255, 0).astype(np.uint8)])
    palette = picture.quantize(16)
    cases = {
        "turned.png": (picture.rotate(90, expand=True), {"exif": exif}, RGB),
        "turned.tif": (picture.rotate(90, expand=True), {"exif": exif}, RGB),
        "ink.tif": (picture.convert("CMYK"), {}, RGB),
        "deep.png": (Image.fromarray(GRAY * np.uint16(257)), {}, GRAY),
        "clear.png": (Image.fromarray(clear), {}, np.where(clear[:, :, 3:], RGB, np.uint8(255))),
        "moving.gif": (
            palette,
            {"save_all": True, "append_images": [ImageOps.flip(palette)]},
            palette.convert("RGB"),
        ),
    }
    for name, (image, options, expected) in cases.items():
        image.save(tmp_path / name, **options)
        close(_floats(tmp_path / name), _floats(expected), 1e-6)


def test_real_files(data):
    formats = data / "image_formats"
    paths = find_images([formats, data / "sun397"])
    refused = [paths[i].name for i in lt.find_unreadable(paths)]
    assert refused == ["testorig12.jpg", "10ct_32bit_128.tiff", "multipage.tiff"]
    for original, twins in (
        ("exif/Landscape_1.jpg", ["exif/Landscape_3.jpg", "exif/Landscape_6.jpg", "exif/Landscape_8.jpg"]),
        (
            "pillow/hopper.png",
            [f"pillow/hopper.{kind}" for kind in ("bmp", "gif", "jpg", "ppm", "tif", "webp")],
        ),
        ("pillow/hopper_gray.jpg", ["pillow/hopper_16bit.pgm"]),
        ("pillow/pil_sample_rgb.jpg", ["pillow/pil_sample_cmyk.jpg"]),
    ):
        for twin in twins:
            assert (_floats(formats / twin, 32) - _floats(formats / original, 32)).abs().mean() < 0.04, twin


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 9, 3)), "either axis"),
        (np.zeros((5, 9, 9)), "no image"),
        (RGB.astype(float), r"must lie in \[0, 1\]"),
        (np.full((9, 9), np.nan), r"must lie in \[0, 1\]"),
        (RGB.astype(int), "uint8"),
        (np.broadcast_to(np.uint8(0), (10_000, 10_000)), "80,000,000 pixels"),
    ],
)
def test_bad_arrays(array, message):
    with pytest.raises(ValueError, match=message):
        lt.load_image(array)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_range": (5, 5)}, "value_range must be two numbers"),
        ({"value_range": (0, np.inf)}, "value_range must be two numbers"),
        ({"value_range": "0,255"}, "value_range must be two numbers"),
        ({"bands": (0, 1)}, "one band for grey or three"),
        ({"bands": (-1,)}, "whole number of at least 0"),
        ({"bands": (1, 2, 3)}, "no band 3, but only 3"),
        ({"dtype": torch.int32}, "dtype must be"),
        ({"max_size": 0}, "max_size must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        lt.load_image(RGB, **options)


@pytest.mark.parametrize("max_size", [None, 25])
def test_dtype_decides_the_scale_whatever_the_source(max_size):
    opaque = np.dstack([RGB, np.full_like(GRAY, 255)])
    expected = lt.load_image(RGB, max_size)
    assert expected.dtype == lt.load_image(opaque, max_size).dtype == torch.uint8
    for source in (RGB, opaque, RGB / 255, RGB * np.uint16(257)):
        for dtype, white in ((torch.uint8, 255), (torch.float32, 1), (torch.float64, 1)):
            pixels = lt.load_image(source, max_size, dtype=dtype)
            assert pixels.dtype == dtype
            close(pixels / white, expected / 255, 1 / 255)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_every_orientation_agrees_with_pillow(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(path)))
    assert np.array_equal(lt.load_image(path).permute(1, 2, 0), expected)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_the_decoder_shrinks_a_large_photo_to_the_same_picture(mode, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.fromarray(load_sample_image("china.jpg")).resize((1283, 851)).convert(mode)
    photo.save(path := tmp_path / "large.jpg", quality=95, exif=exif)
    expected = _floats(_floats(path), 150)
    resize = Image.Image.resize
    sizes = []
    monkeypatch.setattr(
        Image.Image, "resize", lambda image, *more: sizes.append(image.size) or resize(image, *more)
    )
    pixels = lt.load_image(path, 150)
    assert sizes == [(321, 213)]
    assert (pixels.dtype, pixels.shape[1:]) == (torch.uint8, (150, 99))
    assert (pixels - 255 * expected).abs().mean() < 1


def test_the_caller_s_own_image_is_left_as_it_is(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        lt.load_image(image, 5)
        assert image.size == (60, 40)
    gray = GRAY.copy()
    lt.load_image(gray).zero_()
    assert np.array_equal(gray, GRAY)
