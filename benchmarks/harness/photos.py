"""Any number of photos, and the five default models with random networks, for a machine with no data."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import nn

import lasc_torch as lt
from lasc_torch.features import hugging_face, networks

PHOTO_SIZE = (375, 500)
TASKS = {
    "paper": (lambda **more: lt.ImageClassifier(**more), "predict"),
    "compact": (lambda **more: lt.ImageClassifier(preset="compact", **more), "predict"),
    "deep": (lambda **more: lt.ImageClassifier(preset="deep", **more), "predict"),
    "detector": (lambda **more: lt.AnomalyDetector(distinct_parts=True, **more), "predict"),
    "index": (lambda **more: lt.ImageIndex(**more), "search"),
}
"""How each is made, and its method that answers for files."""


@cache
def _picture() -> np.ndarray:
    return load_sample_image("china.jpg")[157:, :360]


def photo(number: int, size: tuple[int, int] = PHOTO_SIZE, is_mixed: bool = True) -> Image.Image:
    """A shifted copy of a part of scikit-learn's photo with little sky. Mixed shapes have about one area."""
    height, width = size
    change = number % 64 - 32 if is_mixed else 0
    shifted = np.roll(_picture(), (7 * number + number // 360, 13 * number), (0, 1))
    return Image.fromarray(shifted).resize((width - change, height + change * height // width))


def write_photos(folder: Path, count: int, size: tuple[int, int] = PHOTO_SIZE) -> list[Path]:
    """JPEG files of mixed shapes. At the default size they have about 80 KB, as VOC's do."""

    def write(number: int) -> Path:
        photo(number, size).save(file := folder / f"{number}.jpg", quality=90)
        return file

    with ThreadPoolExecutor() as threads:
        return list(threads.map(write, range(count)))


def fitted_task(name: str, files: list[Path], is_small: bool, **settings: Any) -> Any:
    """A model with all its defaults. A classifier keeps every stream, as it might with real labels."""
    model = TASKS[name][0](**settings)
    with _random_networks(is_small):
        if not isinstance(model, lt.ImageClassifier):
            return model.fit(files)
        with mock.patch("lasc_torch.pipeline.shares.can_choose", return_value=False):
            return model.fit(files, np.arange(len(files)) % 2)


@contextmanager
def _random_networks(is_small: bool) -> Iterator[None]:
    def build(name: str, pretrained: bool, download: Any = networks.download) -> nn.Module:
        if name != "facebook/dinov2-small":
            return download(name, False)
        from transformers import Dinov2Config, Dinov2Model

        width = 24 if is_small else 384
        return Dinov2Model(
            Dinov2Config(hidden_size=width, num_attention_heads=6, image_size=518, patch_size=14)
        )

    with (
        mock.patch.object(networks, "download", build),
        mock.patch.object(hugging_face, "pixel_statistics", return_value={}),
    ):
        yield
