"""The forms in which objects are stored: what is kept of one, and how it is built again.

Most classes say nothing, as there is a form for each kind:

| kind | settings | state |
| --- | --- | --- |
| a module | `settings()` | `state_dict()` |
| an estimator | `get_params()` but `device` and `progress` | the attributes that end in `_` |
| a dataclass | its fields | |
| scikit-learn's `Pipeline` | its steps | |
| another of scikit-learn's estimators | `get_params()` | its other attributes |

A class with other needs has one hook: its attribute `_form`, which holds a subclass of one of these.

`tree.py` has the values that these may hold.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from lasc_torch._support import registration
from lasc_torch._support.settings import settings_of
from lasc_torch.storage import foreign

FILE_IN_A_FOLDER = "model.safetensors"

_LEARNT_NAME = re.compile(r"[A-Za-z]\w*_|_sklearn_output_config")
_CHOSEN_BY_THE_READER = ("device", "progress")


class Stored(NamedTuple):
    """An object as a file holds it."""

    settings: dict[str, Any]
    """The arguments that build it."""
    state: dict[str, Any]
    """What it has learnt."""


class Loading(NamedTuple):
    """What `load` was given."""

    device: torch.device | None
    """Stored tensors already lie on it."""
    backbone: nn.Module | None
    folder: Path | None
    """The path, if that is a folder."""


class Form:
    """The form of a dataclass, and the base of the others."""

    def take_apart(self, model: Any) -> Stored:
        """What is stored of `model`."""
        return Stored({field.name: getattr(model, field.name) for field in dataclasses.fields(model)}, {})

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        """The `kind` that `stored` stands for."""
        return kind(**stored.settings)

    def write(self, model: Any, path: Path, write_file: Callable[[Any, Path], None]) -> None:
        """Save `model` at `path`. For a folder, `write_file` is to get its `FILE_IN_A_FOLDER`."""
        write_file(model, path)


class ModuleForm(Form):
    """A module that has no stored state is left as its constructor made it."""

    def take_apart(self, model: Any) -> Stored:
        return Stored(model.settings(), dict(model.state_dict()))

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        # On the meta device the settings take no memory until the file's own tensors bear them out.
        # A user's class is built for real, as it may make tensors that its state does not hold.
        is_all_in_state = bool(stored.state) and registration.is_public(kind.__name__)
        with torch.device("meta" if is_all_in_state else "cpu"), torch.random.fork_rng(devices=[]):
            module = kind(**stored.settings)
        if stored.state:
            module.load_state_dict(stored.state, assign=True)
        return module.to(loading.device)


class SettingsForm(ModuleForm):
    """A module whose tensors are all among its constructor's arguments, or within them."""

    def take_apart(self, model: Any) -> Stored:
        return Stored(settings_of(model), {})


class EstimatorForm(Form):
    """An estimator computes on the device that its reader chooses."""

    def take_apart(self, model: Any) -> Stored:
        parameters = model.get_params(deep=False)
        settings = {name: value for name, value in parameters.items() if name not in _CHOSEN_BY_THE_READER}
        state = {name: value for name, value in vars(model).items() if _LEARNT_NAME.fullmatch(name)}
        return Stored(settings, state)

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        if not all(map(_LEARNT_NAME.fullmatch, stored.state)):
            raise ValueError(f"it holds attributes that no {kind.__name__} learns")
        device = {"device": loading.device} if "device" in inspect.signature(kind).parameters else {}
        estimator = kind(**stored.settings, **device)
        vars(estimator).update(stored.state)
        return estimator


class _PipelineForm(Form):
    def take_apart(self, model: Any) -> Stored:
        return Stored({"steps": list(model.steps)}, {})

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        return kind(stored.settings["steps"])


class _ScikitLearnForm(Form):
    def take_apart(self, model: Any) -> Stored:
        state = dict(model.__getstate__())
        return Stored(
            {name: state.pop(name) for name in model.get_params(deep=False) if name in state}, state
        )

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        state = stored.settings | stored.state
        if any(name.startswith("__") or callable(getattr(kind, name, None)) for name in state):
            raise ValueError(f"it holds attributes that no {kind.__name__} learns")
        if "memory" in state:
            # A later fit would unpickle what lies in that folder.
            state["memory"] = None
        estimator = object.__new__(kind)
        estimator.__setstate__(state)
        return estimator


def form_of(kind: type[Any]) -> Form:
    """The form of a class that has a `stored_name`."""
    if hasattr(kind, "_form"):
        return kind._form
    if issubclass(kind, nn.Module):
        return ModuleForm()
    if dataclasses.is_dataclass(kind):
        return Form()
    if name := foreign.name_of(kind):
        return _PipelineForm() if name == foreign.PIPELINE else _ScikitLearnForm()
    return EstimatorForm()


def stored_name(kind: type[Any]) -> str | None:
    """What a file calls this class, or None if it cannot be saved."""
    if registration.is_known(kind) and _is_storable(kind):
        return kind.__name__
    return foreign.name_of(kind) if _is_storable(kind) else None


def stored_class(name: str) -> type[Any] | None:
    """The class that a file calls `name`, or None if there is none."""
    kind = registration.class_named(name) or foreign.estimator_named(name)
    return kind if kind is not None and _is_storable(kind) else None


def _is_storable(kind: type[Any]) -> bool:
    has_settings = any(hasattr(kind, name) for name in ("_form", "settings", "get_params"))
    return has_settings or dataclasses.is_dataclass(kind)
