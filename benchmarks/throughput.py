"""Large batches: the figures that the goals for a GPU are set in. A CPU gets a small share of the work."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import lasc_torch as lt
from benchmarks.timing import Row, Setup, race, timed
from lasc_torch.data.layouts import VOC_CLASSES
from lasc_torch.experiments import runner
from lasc_torch.experiments.config import Config, Method


def _voc_sized_run(setup: Setup, n_images: int, **options: int) -> float:
    """Seconds from JPEG files to mAP, on shifted copies of the photo with random labels."""
    rng, pixels = np.random.default_rng(0), (setup.photo[0, 0] * 255).byte().cpu().numpy()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (lists := root / "ImageSets/Main").mkdir(parents=True)
        (root / "JPEGImages").mkdir()
        for i in range(n_images):
            shifted = np.roll(pixels, rng.integers(375, size=2), (0, 1))
            Image.fromarray(shifted).convert("RGB").save(root / f"JPEGImages/{i}.jpg", quality=90)
        for part, ids in (("trainval", range(0, n_images, 2)), ("test", range(1, n_images, 2))):
            (lists / f"{part}.txt").write_text("\n".join(map(str, ids)))
            for label in VOC_CLASSES:
                marks = (f"{i} {1 if rng.random() < 0.08 else -1}" for i in ids)
                (lists / f"{label}_{part}.txt").write_text("\n".join(marks))
        config = Config(method=[Method(name="LASC")], **options)
        return timed(lambda: runner.run(config, root, root / "out", setup.device))[1]


def run(setup: Setup) -> Iterator[Row]:
    images, sift = setup.photo.expand(64 if setup.on_gpu else 1, -1, -1, -1), lt.DenseSIFT()
    bags = sift(images)
    paths = [("triton", p) for p in ("float32", "tf32", "bfloat16") if setup.on_gpu] + [("torch", "float32")]
    for backend, precision in paths:
        center = setup.lasc(backend=backend, precision=precision)
        likelihood = setup.lasc(backend=backend, precision=precision, proximity="likelihood")
        features = lt.DenseSIFT(backend=backend)
        seconds = race(
            3 if setup.on_gpu else 1,
            center=partial(center, bags),
            likelihood=partial(likelihood, bags),
            pixels=lambda center=center, features=features: center(features(images)),
        )
        yield {
            "what": f"{backend}, {precision}",
            "center, M rows/s": len(bags.values) / seconds["center"] / 1e6,
            "likelihood, M rows/s": len(bags.values) / seconds["likelihood"] / 1e6,
            "pixels to codes, images/s": len(images) / seconds["pixels"],
        }
    n_images, options = (9963, {}) if setup.on_gpu else (40, {"max_samples": 100_000})
    yield {"what": f"{n_images:,} JPEG files to mAP", "seconds": _voc_sized_run(setup, n_images, **options)}
