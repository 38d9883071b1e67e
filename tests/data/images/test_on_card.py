"""JPEGs by a card's decoder. With no card Pillow stands in, and shows which way each file takes."""

import io
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import lasc_torch as lt
from benchmarks.harness.photos import photo
from lasc_torch._support.resources import with_its_number
from lasc_torch.backends.packing import packed, unpacked
from lasc_torch.data.images import on_card
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.pipeline.pictures import Pictures
from tests.helpers import close, small_classifier


def _turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


PLAIN = {
    "420": ("RGB", {"subsampling": "4:2:0"}),
    "422": ("RGB", {"subsampling": "4:2:2"}),
    "444": ("RGB", {"subsampling": "4:4:4"}),
    "grey": ("L", {}),
    "restarts": ("RGB", {"restart_marker_rows": 1, "optimize": True}),
}
OTHERS = {
    "progressive": ("RGB", {"progressive": True}),
    "turned": ("RGB", {"exif": _turned()}),
    "cmyk": ("CMYK", {}),
    "rgb": ("RGB", {"keep_rgb": True}),
    "png": ("RGB", {"format": "PNG"}),
}


@pytest.fixture
def files(tmp_path):
    made = {}
    for number, (name, (mode, options)) in enumerate((PLAIN | OTHERS).items()):
        photo(number, (75, 120)).convert(mode).save(file := tmp_path / f"{name}.jpg", quality=90, **options)
        made[name] = file
    photo(32, (700, 90)).save(large := tmp_path / "large.jpg")
    return made | {"large": large}


@pytest.fixture
def decoded(monkeypatch, device):
    """Sends a few files the card's way, and lists those that arrive."""
    monkeypatch.setattr(on_card, "FEWEST_FILES", 2)
    if device.type == "cpu":
        monkeypatch.setattr(Pictures, "_is_for_the_card", lambda *_: True)
        monkeypatch.setattr(on_card, "_decoded", _by_pillow)
        monkeypatch.setattr(on_card, "_finished", lambda images, jpegs: images)
    elif torch.cuda.get_device_capability(device) != (9, 0):
        pytest.skip("this card's decoder is not used")
    else:
        pytest.importorskip("torchvision")
        assert on_card._has_a_decoder(with_its_number(device))
    arrived, decode = [], on_card._decoded
    monkeypatch.setattr(
        on_card, "_decoded", lambda jpegs, where: arrived.extend(jpegs) or decode(jpegs, where)
    )
    return arrived


def _by_pillow(jpegs, device):
    images = [lt.load_image(Image.open(io.BytesIO(jpeg.content.numpy()))) for jpeg in jpegs]
    return unpacked(*packed(images)) if images else None


def _read(paths, device):
    pictures = Pictures(paths, ImageSettings())
    return [image.cpu() for batch in pictures.batches(range(len(paths)), device) for image in batch], pictures


@pytest.mark.parametrize(
    "names", [PLAIN, OTHERS, [*OTHERS, "large", *PLAIN, "png"]], ids=["plain", "others", "mixed"]
)
def test_a_file_gives_pillow_s_pixels_either_way(names, files, decoded, device):
    paths = [files[name] for name in names] * 30
    images, pictures = _read(paths, device)
    assert len(decoded) == 30 * len(PLAIN.keys() & names)
    for place, (path, image) in enumerate(zip(paths, images, strict=True)):
        expected, full_size, _ = ImageSettings().read(path)
        assert (image.shape, pictures.full_sizes[place]) == (expected.shape, full_size)
        assert (image != expected).float().mean() <= (0.02 if path.stem in PLAIN else 0), path.stem
        assert pictures.glances[place].brightness == pytest.approx(
            float(expected.float().mean()) / 255, abs=1e-3
        )


@pytest.mark.parametrize("padding", [0, 500])
def test_a_file_that_was_cut_short_is_named(padding, files, decoded, device):
    files["444"].write_bytes(files["444"].read_bytes()[:1500] + bytes(padding))
    with pytest.raises(lt.UnreadableImageError, match=r"444\.jpg"):
        _read(list(files.values()), device)


@pytest.mark.parametrize("seed", range(4))
def test_damage_inside_a_file_leaves_the_others_whole(seed, files, decoded, device):
    content = bytearray(files["420"].read_bytes())
    content[1000:1040] = np.random.default_rng(seed).integers(255, size=40, dtype=np.uint8).tobytes()
    files["420"].write_bytes(content)
    with pytest.raises(lt.UnreadableImageError) if lt.find_unreadable([files["420"]]) else nullcontext():
        images, _ = _read([files["420"], files["grey"]], device)
        assert torch.equal(images[1], lt.load_image(files["grey"]))


def test_a_batch_that_the_card_refuses_goes_to_pillow(files, decoded, device, monkeypatch):
    monkeypatch.setattr(on_card, "_decoded", lambda *_: None)
    images, _ = _read(list(files.values()), device)
    assert all(map(torch.equal, images, map(lt.load_image, files.values())))


def test_a_model_answers_alike(files, decoded, device):
    paths = [files[name] for name in PLAIN]
    model = small_classifier(device=device).fit(list(map(lt.load_image, paths)))
    with mock.patch.object(Pictures, "_is_for_the_card", return_value=False):
        expected = model.transform(paths)
    decoded.clear()
    close(model.transform(paths), expected, 0.02)
    assert len(decoded) == len(paths)


def test_only_many_small_jpegs_go_to_a_card(monkeypatch):
    monkeypatch.setattr(on_card, "_has_a_decoder", lambda device: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    many, card = ["a.JPG"] * on_card.FEWEST_FILES, torch.device("cuda")
    assert on_card.suits_the_card(many, 640, card)
    assert not on_card.suits_the_card(many[1:], 640, card)
    assert not on_card.suits_the_card(many + ["a.png"] * (len(many) + 1), 640, card)
    assert not on_card.suits_the_card(many, None, card)
    assert not on_card.suits_the_card(many, 640, torch.device("cpu"))
    monkeypatch.setenv("LASC_CARD_JPEG", "0")
    assert not on_card.suits_the_card(many, 640, card)
