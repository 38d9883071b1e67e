"""Release 0.1.0 as a contender. It runs in a process of its own, from the checkout given by `--release`."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

import lasc_torch as lt
from benchmarks import jobs
from benchmarks.timing import Setup

RELEASE = "release 0.1.0"
TODAY = Path(__file__).parents[1]


def environment_for(checkout: Path) -> dict[str, str]:
    folders = [str(checkout.resolve()), sysconfig.get_path("purelib")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


def python_for(checkout: Path) -> list[str]:
    """A Python that imports `lasc_torch` from `checkout`, whatever is installed."""
    if checkout == TODAY:
        return [sys.executable, "-P"]
    # Without the site module an editable install cannot put itself first.
    return [sys.executable, "-P", "-S"]


def described(encoder: lt.Encoder) -> dict[str, Any]:
    """The encoder as the jobs take it. Its backend and precision are left at their defaults."""
    settings = {name: v for name, v in encoder.settings().items() if name not in ("backend", "precision")}
    return {"kind": type(encoder).__name__, "settings": settings, "state": dict(encoder.state_dict())}


@contextmanager
def released(setup: Setup, job: Callable[..., jobs.Work], **inputs: Any) -> Iterator[dict[str, jobs.Work]]:
    """`job(**inputs)` as the release does it, under its name in a race; or no contender if none is given."""
    if setup.release is None:
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        inputs_file = Path(folder, "inputs.pt")
        torch.save(inputs, inputs_file)
        command = [
            *python_for(setup.release),
            jobs.__file__,
            job.__name__,
            inputs_file,
            str(torch.get_num_threads()),
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment_for(setup.release), **pipes) as process:

            def wait() -> None:
                if not process.stdout.readline():
                    raise RuntimeError(f"the release in {setup.release} stopped")

            def work() -> None:
                print(file=process.stdin, flush=True)
                wait()

            wait()
            yield {RELEASE: work}
