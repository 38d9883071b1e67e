"""Large batches: the figures that the goals for a GPU are set in. A CPU gets a small share of the work."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race, timed
from lasc_torch.backends.registry import ROUNDINGS
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.data.images.loading import image_batches
from lasc_torch.encoders.presets import PAPER_PYRAMID
from lasc_torch.experiments import runner
from lasc_torch.experiments.config import Config, Method
from lasc_torch.experiments.layouts import VOC_CLASSES


class Amounts(NamedTuple):
    """How much work each measure gets."""

    n_subspaces: int
    photo_size: tuple[int, int]
    photos_in_a_batch: int
    n_files: int
    n_voc_images: int
    rounds: int


FULL = Amounts(256, (375, 500), photos_in_a_batch=64, n_files=2048, n_voc_images=9963, rounds=5)
SMALL = Amounts(16, (60, 80), photos_in_a_batch=2, n_files=4, n_voc_images=12, rounds=1)


class Throughput:
    """Each public method yields some rows of the table."""

    def __init__(self, device: torch.device, amounts: Amounts) -> None:
        self.device = device
        self.amounts = amounts
        kernels = [("triton", precision) for precision in ROUNDINGS] if device.type == "cuda" else []
        self._paths = [*kernels, ("torch", "float32")]
        self._picture = Image.fromarray(load_sample_image("china.jpg")[157:, :360])

    def encoding(self) -> Iterator[Row]:
        for proximity in ("center", "likelihood"):
            for backend, precision in self._paths:
                encoder = self.encoder.with_settings(
                    backend=backend, precision=precision, proximity=proximity
                )
                what = f"LASC by {proximity}"
                path = f"{backend}, {precision}"
                yield self.row(what, path, partial(encoder, self.bags), len(self.bags.values), "descriptors")

    def pixels_to_codes(self) -> Iterator[Row]:
        for what, is_mixed in (
            ("pixels to codes, one shape", False),
            ("pixels to codes, mixed shapes", True),
        ):
            yield from self._rows_for_images(what, self._photos(is_mixed))

    def files_to_codes(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as folder:
            files = self._write_photos(Path(folder), self.amounts.n_files)
            yield from self._rows_for_images("JPEG files to codes, mixed shapes", files, rounds=1)

    def voc_sized_run(self) -> Iterator[Row]:
        """From JPEG files to mAP, with random labels."""
        n_images = self.amounts.n_voc_images
        config = Config(method=[Method(name="LASC", size=self.amounts.n_subspaces)])
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            self._write_photos(root / "JPEGImages", n_images)
            _write_random_voc_labels(root / "ImageSets/Main", n_images)
            _, seconds = timed(lambda: runner.run(config, root, root / "out", self.device))
        yield {"what": f"{n_images:,} JPEG files to mAP", "path": "auto", "ms": 1e3 * seconds}

    def row(
        self, what: str, path: str, work: Callable[[], Any], count: int, unit: str, rounds: int | None = None
    ) -> Row:
        """Time `work`, which handles `count` of `unit`, after a call that compiles and tunes."""
        seconds = race(rounds or self.amounts.rounds, work=work)["work"]
        return {"what": what, "path": path, "ms": 1e3 * seconds, "a second": f"{count / seconds:,.0f} {unit}"}

    @cached_property
    def bags(self) -> lt.Bags:
        return lt.DenseSIFT()([photo.to(self.device) for photo in self._photos(is_mixed=False)])

    @cached_property
    def encoder(self) -> lt.LASC:
        blank = lt.LASC(128, self.amounts.n_subspaces, 64, pyramid=PAPER_PYRAMID).to(self.device)
        return blank.fit(self.bags, max_samples=500_000, kmeans="torch")

    def _rows_for_images(self, what: str, images: Sequence[Any], rounds: int | None = None) -> Iterator[Row]:
        def encode(features: lt.DenseSIFT, encoder: lt.LASC) -> None:
            for batch in image_batches(ImageSettings().load, images, 640, self.device):
                encoder(features(batch))

        for backend, precision in self._paths:
            encoder = self.encoder.with_settings(backend=backend, precision=precision)
            work = partial(encode, lt.DenseSIFT(backend=backend), encoder)
            yield self.row(what, f"{backend}, {precision}", work, len(images), "images", rounds)

    def _photo(self, number: int, is_mixed: bool) -> Image.Image:
        """A shifted copy of the picture. Mixed shapes have about the same area."""
        height, width = self.amounts.photo_size
        change = number % 64 - 32 if is_mixed else 0
        shifted = np.roll(self._picture, (7 * number, 13 * number), (0, 1))
        return Image.fromarray(shifted).resize((width - change, height + change * height // width))

    def _photos(self, is_mixed: bool) -> list[torch.Tensor]:
        return [
            lt.load_image(self._photo(number, is_mixed)) for number in range(self.amounts.photos_in_a_batch)
        ]

    def _write_photos(self, folder: Path, count: int) -> list[Path]:
        def write(number: int) -> Path:
            file = folder / f"{number}.jpg"
            self._photo(number, is_mixed=True).save(file, quality=90)
            return file

        folder.mkdir(exist_ok=True)
        with ThreadPoolExecutor() as threads:
            return list(threads.map(write, range(count)))


def _write_random_voc_labels(folder: Path, n_images: int) -> None:
    """Each class is in about one image in twelve, and in two at least."""
    generator = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for part, numbers in (("trainval", range(0, n_images, 2)), ("test", range(1, n_images, 2))):
        (folder / f"{part}.txt").write_text("\n".join(map(str, numbers)))
        for label in VOC_CLASSES:
            members = set(generator.choice(numbers, max(2, len(numbers) // 12), replace=False))
            marks = [f"{number} {1 if number in members else -1}" for number in numbers]
            (folder / f"{label}_{part}.txt").write_text("\n".join(marks))


def run(setup: Setup) -> Iterator[Row]:
    measures = Throughput(setup.device, FULL if setup.on_gpu and not setup.quick else SMALL)
    yield from measures.encoding()
    yield from measures.pixels_to_codes()
    yield from measures.files_to_codes()
    yield from measures.voc_sized_run()
