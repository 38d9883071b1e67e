"""`lasc fit`, `evaluate` and `predict` on 15-Scene with all defaults, each in a process of its own."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, in_new_process, race, timed


def _lasc(setup: Setup, *arguments: object) -> tuple[Row, int]:
    """What the command prints, and the most bytes that it held."""
    command = [sys.executable, "-m", "lasc_torch", *map(str, arguments), f"--device={setup.device}", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(printed), 1024 * usage.ru_maxrss


def _whole_job(setup: Setup, model: Path) -> Row:
    scenes = setup.data / "scene15"
    (_, peak), fit = timed(
        lambda: _lasc(setup, "fit", scenes / "train", "-o", model, f"--size={setup.n_entries}")
    )
    (found, _), evaluate = timed(lambda: _lasc(setup, "evaluate", model, scenes / "test"))
    return {
        "fit, s": fit,
        "evaluate, s": evaluate,
        "peak GB": peak / 1e9,
        "mean class accuracy": found["mean_class_accuracy"],
    }


def run(setup: Setup) -> Iterator[Row]:
    photo = lt.class_folders(setup.data / "scene15/test")[0][0]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        # A child's peak memory starts from its parent's, so a small process starts it.
        row, _ = in_new_process(partial(_whole_job, dataclasses.replace(setup), model))
        import_torch = partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True)
        start = race(
            setup.amount(5, 1), torch=import_torch, predict=partial(_lasc, setup, "predict", model, photo)
        )
    yield row | {"predict one, s": start["predict"], "over import torch": start["predict"] / start["torch"]}
