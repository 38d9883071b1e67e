"""The default detector's 8-bit file beside its float32 file, in onnxruntime, on each product's test images.

Both take 256 x 256 pixels, and the detector is fitted on good images of that size.
"""

import statistics
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from benchmarks.speed.export import session_of
from lasc_torch.data.folders import find_images
from lasc_torch.tasks.defects.evaluation import LabelledImages
from lasc_torch.tasks.export.onnx_files import run_onnx, write_onnx

SIZE = (256, 256)


def _frames(paths: list[Path]) -> Tensor:
    images = (lt.load_image(path, None, dtype=torch.uint8).expand(1, 3, -1, -1) for path in paths)
    return torch.cat(
        [F.interpolate(image, SIZE, mode="bilinear", antialias=True) for image in images]
    ).contiguous()


def _measure(product: Path, folder: Path, rounds: int) -> Row:
    good = list(_frames(find_images([product / "train/good"])))
    test = LabelledImages.find(product, with_masks=False)
    frames = _frames(test.paths)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        detector = lt.AnomalyDetector(device="cpu").fit(good)
    files = {"float32": folder / "float32.onnx", "int8": folder / "int8.onnx"}
    write_onnx(detector, files["float32"], SIZE)
    # The fewest sample images that are taken are eight.
    figures = write_onnx(detector, files["int8"], SIZE, int8_images=good if len(good) >= 8 else 2 * good)
    runs = {
        name: partial(session_of(file).run, None, {"images": frames[:1].numpy()})
        for name, file in files.items()
    }
    seconds = race(rounds, **runs)
    scores = {name: run_onnx(file, frames)["scores"] for name, file in files.items()}
    alarms = [(each[~test.is_defective] < detector.offset_).sum() for each in scores.values()]
    return {
        **{f"{name}, ms": 1e3 * seconds[name] for name in files},
        "ratio": seconds["int8"] / seconds["float32"],
        **{f"{name}, AUROC": 100 * roc_auc_score(test.is_defective, -scores[name]) for name in files},
        "scores error": figures["scores_error"],
        "false alarms": f"{alarms[0]} and {alarms[1]} of {(~test.is_defective).sum()}",
    }


def run(setup: Setup) -> Iterator[Row]:
    rows = []
    for product in sorted(each for each in (setup.data / "defects").iterdir() if each.is_dir()):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(_measure(product, Path(folder), setup.amount(100, 1)))
        yield {"product": product.name} | rows[-1]
    numbers = [name for name, value in rows[0].items() if isinstance(value, float)]
    yield {"product": "mean"} | {name: statistics.fmean(row[name] for row in rows) for name in numbers}
