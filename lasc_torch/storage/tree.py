"""From a model to the tree that a file holds, and back. `PCA(2)`, once fitted, becomes

    {"class": "PCA",
     "settings": {"n_components": 2, ...},
     "state": {"mean_": {"array": "model.state.mean_"}, ...}}

where `model.state.mean_` is the key of one of the file's tensors.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lasc_torch.backends.registry import BACKENDS
from lasc_torch.storage import forms
from lasc_torch.storage.forms import Loading, Stored
from lasc_torch.storage.migrations import migrate


class Writer:
    """Turns a value into a JSON node, and collects the tensors that the node refers to."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def node(self, value: Any, key: str) -> Any:
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case Tensor():
                copy = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
                return {"tensor": self._keep(copy, key)}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self._keep(torch.from_numpy(value.copy()), key)}
            case np.ndarray() if value.dtype.kind == "U":
                return {"names": value.tolist()}
            case np.ndarray() if value.dtype.kind == "O":
                return {"objects": self._nodes(value.tolist(), key)}
            case tuple():
                return self._nodes(value, key)
            case list():
                return {"list": self._nodes(value, key)}
            case Mapping():
                return {"pairs": self._nodes(list(value.items()), key)}
            case Path():
                return {"path": str(value)}
            case torch.dtype():
                return {"dtype": str(value).removeprefix("torch.")}
            case np.random.RandomState():
                return None
        return self._object_node(value, key)

    def _nodes(self, items: list[Any] | tuple[Any, ...], key: str) -> list[Any]:
        return [self.node(item, f"{key}.{place}") for place, item in enumerate(items)]

    def _keep(self, tensor: Tensor, key: str) -> str:
        self.tensors[key] = tensor
        return key

    def _object_node(self, model: Any, key: str) -> dict[str, Any]:
        name = forms.stored_name(type(model))
        if name is None:
            raise TypeError(
                f"cannot save {key}, a {type(model).__name__}: only lasc_torch's own classes, "
                "and subclasses under @lt.register"
            )
        settings, state = forms.form_of(type(model)).take_apart(model)
        return {
            "class": name,
            "settings": {name: self.node(item, f"{key}.settings.{name}") for name, item in settings.items()},
            "state": {name: self.node(item, f"{key}.state.{name}") for name, item in state.items()},
        }


class Reader:
    """Turns a JSON node back into a value."""

    def __init__(self, file: Any, version: int, loading: Loading) -> None:
        self.file = file
        self.version = version
        self.loading = loading

    def value(self, node: Any) -> Any:
        match node:
            case list():
                return tuple(map(self.value, node))
            case {"list": list(items)}:
                return list(map(self.value, items))
            case {"tensor": key}:
                return self._tensor(key).to(self.loading.device)
            case {"array": key}:
                return self._tensor(key).numpy()
            case {"names": list(names)}:
                return np.array(names, str)
            case {"objects": list(objects)}:
                return np.array(self.value(objects), object)
            case {"pairs": pairs}:
                return dict(self.value(pairs))
            case {"path": str(path)}:
                return Path(path)
            case {"dtype": str(name)} if isinstance(vars(torch).get(name), torch.dtype):
                return getattr(torch, name)
            case {"class": str(name), "settings": dict(settings), "state": dict(state)}:
                return self._object(name, settings, state)
            case dict():
                raise ValueError(f"it holds an unknown entry with the keys {list(node)}")
        return node

    def _tensor(self, key: str) -> Tensor:
        # The copy is aligned as the original was, and rounding can depend on that.
        return self.file.get_tensor(key).clone()

    def _object(self, class_name: str, setting_nodes: dict[str, Any], state_nodes: dict[str, Any]) -> Any:
        # This comes first, as importing a class's module registers the classes of its parts.
        kind = forms.stored_class(class_name)
        if kind is None:
            raise ValueError(
                f"it names an unknown class, {class_name!r}; if that is a registered class, "
                "import the module that defines it first (on the command line, with --plugin)"
            )
        settings = {name: self.value(node) for name, node in setting_nodes.items()}
        state = {name: self.value(node) for name, node in state_nodes.items()}
        if _needs_particular_hardware(settings.get("backend")):
            settings["backend"] = "auto"
        stored = Stored(settings, state)
        migrate(class_name, stored, self.version)
        return forms.form_of(kind).build(kind, stored, self.loading)


def _needs_particular_hardware(backend: Any) -> bool:
    return backend in BACKENDS and BACKENDS[backend].device_type is not None
