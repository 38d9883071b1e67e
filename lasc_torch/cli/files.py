"""The files that a command names: models to load, images to try, and outputs to check before the work."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import lasc_torch as lt
from lasc_torch.cli.output import say, shows_progress

Task = TypeVar("Task")


def load_model(path: Path, kind: type[Task], made_by: str, device: str | None) -> Task:
    """Load a task of the expected kind, with progress bars if there is a terminal.

    Args:
        path: The saved file.
        kind: The class that the command works with.
        made_by: The command that writes such files, such as `lasc anomaly fit`, for the error.
        device: The value of `--device`.
    """
    model = lt.load(path, device)
    model.progress = shows_progress()
    if not isinstance(model, kind):
        raise ValueError(f"{path} holds a saved {type(model).__name__}; give a file that `{made_by}` wrote")
    return model


def readable_rows(paths: Sequence[Path], skip_unreadable: bool, model: Any) -> list[int]:
    """The rows of `paths` to go on with. With `--skip-unreadable` the others are listed and left out.

    Args:
        paths: Image files.
        skip_unreadable: Without it every row is kept, and the task refuses the unreadable ones itself.
        model: The task that will read them, fitted or not. Its settings decide what can be read.
    """
    settings = {name: getattr(model, name, None) for name in ("value_range", "bands")}
    faults = lt.find_unreadable(paths, **settings) if skip_unreadable else {}
    for fault in faults.values():
        say(f"Skipped: {fault}")
    return [row for row in range(len(paths)) if row not in faults]


def readable(paths: Sequence[Path], skip_unreadable: bool, model: Any) -> list[Path]:
    """The paths at `readable_rows`, for images that have no labels to keep in step."""
    return [paths[row] for row in readable_rows(paths, skip_unreadable, model)]


def check_outputs(*outputs: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse now an output that cannot be written, or that would replace what it should not.

    Args:
        *outputs: Every file that the command will write. None, for a flag not given, is passed over.
        inputs: Every file that it reads.
    """
    from lasc_torch._support.files import require_writable

    for path in filter(None, outputs):
        require_writable(path)
