"""Loading photos beside Pillow's `thumbnail`, and the check that finds damaged files before the long work."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from lasc_torch.data.images.image import ImageSettings

MAX_SIZE = 640
PHOTOS = [(4000, 3000, "jpg"), (1920, 1080, "jpg"), (300, 250, "jpg"), (1920, 1080, "png")]
ROUNDS = 15


def _write_photo(setup: Setup, path: Path, width: int, height: int) -> None:
    """An enlarged photo is unusually smooth and quick to decode, so it is given a sensor's noise."""
    source = (
        Image.open(setup.photo_file) if setup.photo_file else Image.fromarray(load_sample_image("china.jpg"))
    )
    pixels = np.asarray(source.convert("RGB").resize((width, height)))
    noise = np.random.default_rng(0).integers(-4, 5, (height, width, 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=90)


def _thumbnail(path: Path) -> None:
    with Image.open(path) as image:
        image.thumbnail((MAX_SIZE, MAX_SIZE))
        # `thumbnail` does not decode an image that is small enough already.
        image.load()


def run(setup: Setup) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for width, height, suffix in setup.amount(PHOTOS, PHOTOS[1:3]):
            path = Path(folder, f"photo.{suffix}")
            _write_photo(setup, path, width, height)
            seconds = race(
                setup.amount(ROUNDS, 1),
                load=partial(lt.load_image, path, MAX_SIZE),
                thumbnail=partial(_thumbnail, path),
                check=partial(ImageSettings().check, path),
            )
            yield {
                "file": f"{width} x {height} .{suffix}",
                "load_image, ms": 1e3 * seconds["load"],
                "Pillow's thumbnail, ms": 1e3 * seconds["thumbnail"],
                "over Pillow": seconds["load"] / seconds["thumbnail"],
                "check, ms": 1e3 * seconds["check"],
            }
