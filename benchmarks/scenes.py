"""`lasc fit` and `lasc evaluate` on 15-Scene with all defaults: accuracy, memory, and each stage's time."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

import lasc_torch as lt
from benchmarks.timing import Row, Setup, in_new_process, timed
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.cli.main import app

STAGES = {
    "dense SIFT": (lt.DenseSIFT, "forward"),
    "dictionary": (lt.LASC, "_fit"),
    "LASC": (lt.LASC, "forward"),
    "SVM": (lt.LinearSVM, "fit"),
}


def _lasc(*arguments: object) -> Row:
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def _fit(setup: Setup, model: Path) -> tuple[float, float, dict[str, float]]:
    """The chosen C, the seconds, and each stage's seconds."""
    watch, flags = Stopwatch(setup.device), ("-o", model, f"--device={setup.device}")
    for stage, (kind, name) in STAGES.items():
        mock.patch.object(kind, name, watch(stage)(getattr(kind, name))).start()
    fitted, seconds = timed(lambda: _lasc("fit", setup.data / "scene15/train", *flags))
    return fitted["C"], seconds, watch.seconds | {"the rest": seconds - sum(watch.seconds.values())}


def run(setup: Setup) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        model, device = Path(folder, "model.safetensors"), f"--device={setup.device}"
        (cost, seconds, stages), peak = in_new_process(partial(_fit, setup, model))
        yield {"what": "lasc fit", "seconds": seconds, "peak GB": peak / 1e9, "C": cost}
        for stage, time in stages.items():
            yield {"what": stage, "seconds": time, "share": time / seconds}
        found, seconds = timed(lambda: _lasc("evaluate", model, setup.data / "scene15/test", device))
        yield {
            "what": "lasc evaluate",
            "seconds": seconds,
            "mean class accuracy": found["mean_class_accuracy"],
        }
