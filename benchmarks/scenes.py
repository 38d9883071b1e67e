"""`lasc fit`, `evaluate` and `predict` on 15-Scene with all defaults, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lasc_torch as lt
from benchmarks.release import RELEASE, TODAY, environment_for, python_for
from benchmarks.timing import Row, Setup, in_new_process, race, timed


def _lasc(checkout: Path, *arguments: object) -> tuple[Row, int]:
    """What the command prints, and the most bytes that it held."""
    command = [*python_for(checkout), "-m", "lasc_torch", *map(str, arguments), "--json"]
    with subprocess.Popen(command, env=environment_for(checkout), stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(printed), 1024 * usage.ru_maxrss


def _whole_job(setup: Setup, checkout: Path, model: Path) -> Row:
    device = f"--device={setup.device}"
    scenes = setup.data / "scene15"
    (_, peak), fit = timed(lambda: _lasc(checkout, "fit", scenes / "train", "-o", model, device))
    (found, _), evaluate = timed(lambda: _lasc(checkout, "evaluate", model, scenes / "test", device))
    return {
        "fit, s": fit,
        "evaluate, s": evaluate,
        "peak GB": peak / 1e9,
        "mean class accuracy": found["mean_class_accuracy"],
    }


def run(setup: Setup) -> Iterator[Row]:
    checkouts = {"today": TODAY} | ({RELEASE: setup.release} if setup.release else {})
    photo = lt.class_folders(setup.data / "scene15/test")[0][0]
    with tempfile.TemporaryDirectory() as folder:
        rows = {}
        starts = {"torch": partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True)}
        for number, (name, checkout) in enumerate(checkouts.items()):
            model = Path(folder, f"{number}.safetensors")
            # A child's peak memory starts from its parent's, so a small process starts it.
            rows[name], _ = in_new_process(
                partial(_whole_job, Setup(setup.device, setup.data), checkout, model)
            )
            starts[name] = partial(_lasc, checkout, "predict", model, photo, f"--device={setup.device}")
        start_seconds = race(5, **starts)
    totals = {name: row["fit, s"] + row["evaluate, s"] for name, row in rows.items()}
    for name, row in rows.items():
        speed = {"times 0.1.0's speed": totals[RELEASE] / totals[name]} if RELEASE in totals else {}
        start = start_seconds[name]
        yield {
            "what": name,
            **row,
            **speed,
            "predict one, s": start,
            "over import torch": start / start_seconds["torch"],
        }
