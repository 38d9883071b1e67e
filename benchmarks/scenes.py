"""`lasc fit` and `lasc evaluate` on 15-Scene with all defaults: accuracy, memory, and each stage's time."""

import json
import resource
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

import lasc_torch as lt
from benchmarks.timing import Row, Setup, timed
from lasc_torch.cli.main import app
from lasc_torch.experiments.stopwatch import Stopwatch

STAGES = {
    "dense SIFT": (lt.DenseSIFT, "forward"),
    "dictionary": (lt.LASC, "_fit"),
    "LASC": (lt.LASC, "forward"),
    "SVM": (lt.LinearSVM, "fit"),
}


def _lasc(*arguments: object) -> Row:
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def run(setup: Setup) -> Iterator[Row]:
    watch, device = Stopwatch(setup.device), f"--device={setup.device}"

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        with ExitStack() as patches:
            for stage, (kind, name) in STAGES.items():
                patches.enter_context(mock.patch.object(kind, name, watch(stage)(getattr(kind, name))))
            fitted, seconds = timed(lambda: _lasc("fit", setup.data / "scene15/train", "-o", model, device))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        yield {"what": "lasc fit", "seconds": seconds, "peak GB": peak, "C": fitted["C"]}
        for stage, time in (watch.seconds | {"the rest": seconds - sum(watch.seconds.values())}).items():
            yield {"what": stage, "seconds": time, "share": time / seconds}
        found, seconds = timed(lambda: _lasc("evaluate", model, setup.data / "scene15/test", device))
        yield {
            "what": "lasc evaluate",
            "seconds": seconds,
            "mean class accuracy": found["mean_class_accuracy"],
        }
