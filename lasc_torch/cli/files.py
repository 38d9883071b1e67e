"""Loading the model that a command names."""

from pathlib import Path
from typing import Any, TypeVar

import lasc_torch as lt
from lasc_torch.cli.options import as_flags
from lasc_torch.cli.output import shows_progress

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
    """Load what `lasc fit` wrote, with `image_settings` in place of its own."""
    model = _load(path, device)
    if isinstance(model, lt.ImageClassifier):
        return model.set_params(**image_settings)
    if not isinstance(model, lt.BagClassifier | lt.BagRegressor):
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
