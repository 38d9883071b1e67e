import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from lasc_torch.data.folders import find_images
from lasc_torch.data.loading import image_batches
from tests.helpers import close

RGB = np.array(Image.fromarray(load_sample_image("china.jpg")).resize((60, 40)))
GRAY = RGB[:, :, 1]


def _floats(image, max_size=None):
    pixels = lt.load_image(image, max_size)
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels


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
    assert [paths[i].name for i in lt.find_unreadable(paths)] == ["testorig12.jpg", "10ct_32bit_128.tiff"]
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


def test_unreadable_files_are_named(tmp_path):
    Image.fromarray(RGB).save(good := tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:-300])
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "huge.pgm").write_bytes(b"P5 90000 90000 255 ")
    paths = [tmp_path / name for name in ("cut.jpg", "good.jpg", "text.jpg", "huge.pgm", "absent.jpg")]
    faults = lt.find_unreadable(paths)
    assert list(faults) == [0, 2, 3, 4]
    assert all(str(paths[i]) in fault for i, fault in faults.items())
    good.write_bytes(b"")
    assert 1 in lt.find_unreadable(paths)


def test_messy_folders(tmp_path):
    kept = ["cafe\u0301/a b.JPG", "cafe\u0301/deep/er/c.png", "dog/d.jpeg"]
    junk = [
        "dog/._d.jpeg",
        "dog/Thumbs.db",
        ".DS_Store",
        "__MACOSX/dog/d.jpeg",
        "dog/.ipynb_checkpoints/d.jpeg",
    ]
    for name in kept + junk:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "empty").mkdir()
    os.symlink(tmp_path, tmp_path / "dog/loop")
    os.symlink(tmp_path / "dog", tmp_path / "hound")
    paths, labels = lt.class_folders(tmp_path)
    assert paths == [tmp_path / name for name in (*kept, "hound/d.jpeg")]
    assert labels == ["caf\u00e9", "caf\u00e9", "dog", "hound"]
    with pytest.raises(FileNotFoundError, match="no folder"):
        lt.class_folders(tmp_path / "absent")


def test_batches_keep_the_order():
    images = [np.full((9, 9), i, np.uint8) for i in range(200)]
    batches = list(image_batches(images, None, torch.device("cpu")))
    assert len(batches) > 1
    assert [int(image[0, 0, 0]) for batch in batches for image in batch] == list(range(200))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_name_that_is_not_utf8_becomes_text(tmp_path):
    (folder := tmp_path / os.fsdecode("café".encode("latin-1"))).mkdir()
    (folder / "a.png").touch()
    assert lt.class_folders(tmp_path) == ([folder / "a.png"], ["caf\\xe9"])
