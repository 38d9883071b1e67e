"""How a class says what is stored of it, and how it is built again.

Most classes say nothing, as there is a default for each kind:

| kind | settings | state |
| --- | --- | --- |
| a module | `settings()` | `state_dict()` |
| an estimator | `get_params()` but `device` and `progress` | the attributes that end in `_` |
| a dataclass | its fields | |
| scikit-learn's `Pipeline` | its steps | |

A class with other needs writes either of these hooks, and may call the defaults from it:

    def _to_stored(self) -> Stored: ...

    @classmethod
    def _from_stored(cls, stored: Stored, loading: Loading) -> Self: ...

A value may be None, a number, a string, a path, a dtype, a tensor, an array, a list, a tuple, a dict, or
an object of a public or registered class.

A class that is saved as a folder also writes `save_folder(folder, write_model)`, which calls
`write_model(folder / FILE_IN_A_FOLDER)`, and `open_folder(folder)`, which is called once that file is loaded.
"""

import dataclasses
import inspect
import re
from typing import Any, NamedTuple

import torch
from torch import nn

from lasc_torch._support import registration
from lasc_torch._support.public_names import PUBLIC_NAMES

FILE_IN_A_FOLDER = "model.safetensors"

_LEARNT_NAME = re.compile(r"[A-Za-z]\w*_")
_CHOSEN_BY_THE_READER = ("device", "progress")
_PIPELINE = "sklearn.pipeline.Pipeline"


class Stored(NamedTuple):
    """An object as a file holds it."""

    settings: dict[str, Any]
    """The arguments that build it."""
    state: dict[str, Any]
    """What it has learnt."""


class Loading(NamedTuple):
    """What a class may need to know besides what was stored."""

    version: int
    """The file's format version."""
    device: torch.device | None
    """The `device` that `load` was given. Stored tensors already lie on it."""
    backbone: nn.Module | None
    """The `backbone` that `load` was given."""


def stored_name(kind: type[Any]) -> str | None:
    """What a file calls this class, or None if it cannot be saved."""
    if f"{kind.__module__}.{kind.__name__}" == _PIPELINE:
        return _PIPELINE
    return kind.__name__ if registration.is_known(kind) and _is_storable(kind) else None


def stored_class(name: str) -> type[Any] | None:
    """The class that a file calls `name`, or None if there is none."""
    if name == _PIPELINE:
        from sklearn.pipeline import Pipeline

        return Pipeline
    kind = registration.class_named(name)
    return kind if kind is not None and _is_storable(kind) else None


def _is_storable(kind: type[Any]) -> bool:
    return dataclasses.is_dataclass(kind) or any(
        hasattr(kind, method) for method in ("_to_stored", "settings", "get_params")
    )


def to_stored(model: Any) -> Stored:
    """Take `model` apart, by its own hook or by the default for its kind."""
    if hasattr(model, "_to_stored"):
        return model._to_stored()
    if isinstance(model, nn.Module):
        return stored_module(model)
    if dataclasses.is_dataclass(model):
        return Stored({field.name: getattr(model, field.name) for field in dataclasses.fields(model)}, {})
    if stored_name(type(model)) == _PIPELINE:
        return Stored({"steps": list(model.steps)}, {})
    return stored_estimator(model)


def from_stored(kind: type[Any], stored: Stored, loading: Loading) -> Any:
    """Build a `kind` again, by its own hook or by the default for its kind."""
    if hasattr(kind, "_from_stored"):
        return kind._from_stored(stored, loading)
    if issubclass(kind, nn.Module):
        return restored_module(kind, stored, loading)
    if dataclasses.is_dataclass(kind):
        return kind(**stored.settings)
    if stored_name(kind) == _PIPELINE:
        return kind(stored.settings["steps"])
    return restored_estimator(kind, stored, loading)


def stored_module(module: Any) -> Stored:
    """The default for a module."""
    return Stored(module.settings(), dict(module.state_dict()))


def restored_module(kind: type[Any], stored: Stored, loading: Loading) -> Any:
    """The default for a module. With no stored state it is left as its constructor made it."""
    # On the meta device the settings take no memory until the file's own tensors bear them out.
    # A user's class is built for real, as it may make tensors that its state does not hold.
    is_all_in_state = bool(stored.state) and kind.__name__ in PUBLIC_NAMES
    with torch.device("meta" if is_all_in_state else "cpu"), torch.random.fork_rng(devices=[]):
        module = kind(**stored.settings)
    if stored.state:
        module.load_state_dict(stored.state, assign=True)
    return module.to(loading.device)


def stored_estimator(estimator: Any) -> Stored:
    """The default for an estimator."""
    parameters = estimator.get_params(deep=False)
    settings = {name: value for name, value in parameters.items() if name not in _CHOSEN_BY_THE_READER}
    state = {name: value for name, value in vars(estimator).items() if _LEARNT_NAME.fullmatch(name)}
    return Stored(settings, state)


def restored_estimator(kind: type[Any], stored: Stored, loading: Loading) -> Any:
    """The default for an estimator. Settings that the file lacks take their defaults."""
    if not all(map(_LEARNT_NAME.fullmatch, stored.state)):
        raise ValueError(f"it holds attributes that no {kind.__name__} learns")
    takes_device = "device" in inspect.signature(kind).parameters
    estimator = kind(**stored.settings, device=loading.device) if takes_device else kind(**stored.settings)
    vars(estimator).update(stored.state)
    return estimator
