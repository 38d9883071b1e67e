"""Exported classifiers in onnxruntime beside the library: agreement, and time and memory for one photo.

The models have the default sizes. They are fitted on crops of scikit-learn's two photos, whose classes are
the quarters of the photos, and compared on other crops of 480 x 640 pixels.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, in_new_process, race
from lasc_torch.tasks.export.onnx_files import run_onnx, write_onnx

IMAGE_SIZE = (480, 640)
MODELS = {
    "dense SIFT": lt.DenseSIFT,
    "ResNet-18": lt.Backbone,
    "DINOv2-small at 224": partial(lt.Backbone, "facebook/dinov2-small", sizes=(224,)),
}


def _crops(n_each: int, size: tuple[int, int], seed: int) -> tuple[Tensor, list[int]]:
    random = np.random.default_rng(seed)
    photos = [lt.load_image(photo) for photo in load_sample_images().images]
    quarters = [part for photo in photos for half in photo.chunk(2, 1) for part in half.chunk(2, 2)]
    labels = [label for label in range(len(quarters)) for _ in range(n_each)]
    corners = random.integers(50, size=(len(labels), 2))
    crops = [
        quarters[label][:, y : y + 160, x : x + 240] for label, (y, x) in zip(labels, corners, strict=True)
    ]
    return F.interpolate(torch.stack(crops), size, mode="bilinear", antialias=True).contiguous(), labels


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Threads that spin after a run would slow the library's turn.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _run_twice(path: Path, photo: np.ndarray) -> None:
    """The second run plans its memory from the first, and may take more."""
    session = session_of(path)
    for _ in range(2):
        session.run(None, {"images": photo})


def _do_nothing() -> None:
    """A process that runs this holds only what this module imports."""


def _measure(model: lt.ImageClassifier, path: Path, size: tuple[int, int]) -> Row:
    write_onnx(model, path, size)
    images, _ = _crops(1, size, seed=1)
    scores = run_onnx(path, images)["scores"]
    expected = model.decision_function(list(images))
    photo = images[:1].numpy()
    run_file = partial(session_of(path).run, None, {"images": photo})
    seconds = race(5, file=run_file, library=lambda: model.decision_function([images[0]]))
    _, peak = in_new_process(partial(_run_twice, path, photo))
    _, imports = in_new_process(_do_nothing)
    return {
        "same labels": f"{(scores.argmax(1) == expected.argmax(1)).sum()} of {len(images)}",
        "largest difference": float(np.abs(scores - expected).max()),
        "onnxruntime, ms": 1e3 * seconds["file"],
        "library, ms": 1e3 * seconds["library"],
        "onnxruntime, GB": (peak - imports) / 1e9,
        "file, MB": path.stat().st_size / 1e6,
    }


def run(setup: Setup) -> Iterator[Row]:
    images, labels = _crops(4, (180, 240), seed=0)
    models = setup.amount(MODELS, {"dense SIFT, one scale": partial(lt.DenseSIFT, (4,), 16)})
    for name, features in models.items():
        model = lt.ImageClassifier(features(), max_samples=100_000, precision="float32", device="cpu").fit(
            list(images), labels
        )
        with tempfile.TemporaryDirectory() as folder:
            yield {"features": name} | _measure(
                model, Path(folder, "model.onnx"), setup.amount(IMAGE_SIZE, (180, 240))
            )
