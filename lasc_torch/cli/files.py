"""The files that a command names: models to load, and inputs to try."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import lasc_torch as lt
from lasc_torch.cli.options import as_flags
from lasc_torch.cli.output import say, shows_progress

if TYPE_CHECKING:
    from lasc_torch.data.samples import Samples

Task = TypeVar("Task")


def load_model(path: Path, kind: type[Task], made_by: str, device: str | None) -> Task:
    """Load a task of the expected kind, with progress bars if there is a terminal.

    Args:
        path: The saved file.
        kind: The class that the command works with.
        made_by: The command that writes such files, such as `lasc anomaly fit`, for the error.
        device: The value of `--device`.
    """
    model = _load(path, device)
    if not isinstance(model, kind):
        raise _wrong_kind(path, model, made_by)
    return model


def load_classifier(path: Path, device: str | None, image_settings: dict[str, Any]) -> Any:
    """Load an `ImageClassifier` or a `BagClassifier`, with `image_settings` in place of its own."""
    model = _load(path, device)
    if isinstance(model, lt.ImageClassifier):
        return model.set_params(**image_settings)
    if not isinstance(model, lt.BagClassifier):
        raise _wrong_kind(path, model, "lasc fit")
    if image_settings:
        raise ValueError(f"{path} takes bags of features, and not images; drop {as_flags(image_settings)}")
    return model


def _load(path: Path, device: str | None) -> Any:
    from lasc_torch.backends.registry import resolved

    model = lt.load(path, device)
    model.progress = shows_progress()
    if resolved("auto") != "auto":
        # `--backend` was given, and wins over one that a stage was saved with.
        stages = [stage for stage in vars(model).values() if hasattr(stage, "modules")]
        for module in [module for stage in stages for module in stage.modules()]:
            if isinstance(module, lt.Features | lt.Encoder) and hasattr(module, "backend"):
                module.backend = "auto"
    return model


def _wrong_kind(path: Path, model: Any, made_by: str) -> ValueError:
    return ValueError(f"{path} holds a saved {type(model).__name__}; give a file that `{made_by}` wrote")


def readable_rows(paths: Sequence[Path], skip_unreadable: bool, model: Any) -> list[int]:
    """The rows of `paths` to go on with. With `--skip-unreadable` the others are listed and left out.

    Args:
        paths: Image files.
        skip_unreadable: Without it every row is kept, and the task refuses the unreadable ones itself.
        model: The task that will read them, fitted or not. Its settings decide what can be read.
    """
    if not skip_unreadable:
        return list(range(len(paths)))
    faults = lt.find_unreadable(paths, value_range=model.value_range, bands=model.bands)
    return _rows_without(faults, len(paths))


def readable(paths: Sequence[Path], skip_unreadable: bool, model: Any) -> list[Path]:
    """The paths at `readable_rows`, for images that have no labels to keep in step."""
    return [paths[row] for row in readable_rows(paths, skip_unreadable, model)]


def readable_samples(samples: "Samples", skip_unreadable: bool, model: Any) -> "Samples":
    """As `readable`, for images or feature files with their labels and groups."""
    if not samples.are_bags:
        return samples.subset(readable_rows(samples.inputs, skip_unreadable, model))
    faults = samples.unreadable_bags() if skip_unreadable else {}
    return samples.subset(_rows_without(faults, len(samples)))


def _rows_without(faults: dict[int, Any], n_rows: int) -> list[int]:
    for fault in faults.values():
        say(f"Skipped: {fault}")
    if len(faults) == n_rows:
        raise ValueError("none of the files can be read; each one's cause is listed above")
    return [row for row in range(n_rows) if row not in faults]
