"""From a model to the tree that a file holds, and back. `PCA(2)`, once fitted, becomes

    {"class": "PCA",
     "settings": {"n_components": 2, ...},
     "state": {"mean_": {"array": "model.state.mean_"}, ...}}

where `model.state.mean_` is the key of one of the file's tensors.
"""

import os
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.backends.registry import BACKENDS
from lasc_torch.storage import foreign, forms
from lasc_torch.storage.forms import Loading, Stored
from lasc_torch.storage.migrations import migrate

_BY_THEIR_PARTS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "path": (os.PathLike, os.fsdecode, Path),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "seconds": (timedelta, timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, Fraction.as_integer_ratio, lambda parts: Fraction(*map(int, parts))),
    "device": (torch.device, str, torch.device),
    "slice": (slice, lambda each: (each.start, each.stop, each.step), lambda parts: slice(*parts)),
    "pairs": (Mapping, lambda each: tuple(each.items()), dict),
    "set": (Set, tuple, frozenset),
    "list": (Sequence, tuple, list),
}
"""By its node's one key: a type, what is stored of a value, and the way back. The first to fit is taken."""


class Writer:
    """Turns a value into a JSON node, and collects the tensors that the node refers to."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def node(self, value: Any, key: str) -> Any:
        match value:
            case np.floating():
                return float(value)
            case np.generic() if value.dtype.kind in "biuUS":
                return self.node(value.item(), key)
            case np.generic():
                return {"scalar": self.node(np.asarray(value), key)}
            case None | bool() | int() | float() | str():
                return value
            case Tensor():
                copy = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
                return {"tensor": self._keep(copy, key)}
            case np.ndarray() if value.dtype.kind != "V":
                return self._array_node(value, key)
            case tuple():
                return self._nodes(value, key)
            case torch.dtype():
                return {"dtype": str(value).removeprefix("torch.")}
            case np.dtype():
                return {"dtype_of": self.node(np.empty(0, value), key)}
            case np.random.RandomState() | np.random.Generator() | torch.Generator():
                return None
        return None if value is np.random else self._other_node(value, key)

    def _array_node(self, array: NDArray[Any], key: str) -> dict[str, Any]:
        dtype = array.dtype
        if dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8:
            return {"array": self._keep(torch.from_numpy(array.copy()), key)}
        if dtype.kind == "U" and array.ndim:
            return {"names": array.tolist()}
        if dtype.hasobject:
            return {"objects": self._nodes(array.ravel().tolist(), key), "shape": array.shape}
        raw = torch.from_numpy(array.flatten().view(np.uint8))
        return {"raw": self._keep(raw, key), "type": dtype.str, "shape": array.shape}

    def _other_node(self, value: Any, key: str) -> Any:
        if name := forms.stored_name(type(value)):
            return self._object_node(name, value, key)
        for name, (kind, take_apart, _) in _BY_THEIR_PARTS.items():
            if isinstance(value, kind):
                return {name: self.node(take_apart(value), key)}
        if callable(value) and foreign.function_named(name := foreign.name_of(value) or ""):
            return {"function": name}
        if hasattr(value, "tocoo"):
            entries = value.tocoo()
            return {"sparse": self.node((entries.data, entries.coords, entries.shape), key)}
        if hasattr(value, "__array__") and not isinstance(value, np.ndarray):
            return self.node(np.asarray(value), key)
        raise TypeError(
            f"cannot save {key}, a {type(value).__name__}: a model file holds no code, and so only "
            "lasc_torch's classes, subclasses under @lt.register, and scikit-learn's estimators that are "
            "made of arrays. Use one of those, or pickle the model"
        )

    def _nodes(self, items: list[Any] | tuple[Any, ...], key: str) -> list[Any]:
        return [self.node(item, f"{key}.{place}") for place, item in enumerate(items)]

    def _keep(self, tensor: Tensor, key: str) -> str:
        self.tensors[key] = tensor
        return key

    def _object_node(self, name: str, model: Any, key: str) -> dict[str, Any]:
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
            case {"tensor": key}:
                return self._tensor(key).to(self.loading.device)
            case {"array": key}:
                return self._tensor(key).numpy()
            case {"names": list(names)}:
                return np.array(names, str)
            case {"objects": list(objects), "shape": shape}:
                return np.fromiter(self.value(objects), object).reshape(shape)
            case {"objects": list(objects)}:
                return np.array(self.value(objects), object)
            case {"raw": key, "type": str(dtype), "shape": shape}:
                return np.frombuffer(self._tensor(key).numpy(), dtype).reshape(shape)
            case {"scalar": array}:
                return self.value(array)[()]
            case {"dtype_of": array}:
                return self.value(array).dtype
            case {"sparse": parts}:
                from scipy.sparse import coo_array

                values, places, shape = self.value(parts)
                return coo_array((values, places), shape).tocsr()
            case {"function": str(name)} if foreign.function_named(name):
                return foreign.function_named(name)
            case {"dtype": str(name)} if isinstance(vars(torch).get(name), torch.dtype):
                return getattr(torch, name)
            case {"class": str(name), "settings": dict(settings), "state": dict(state)}:
                return self._object(name, settings, state)
            case dict() if len(node) == 1 and node.keys() <= _BY_THEIR_PARTS.keys():
                [(name, parts)] = node.items()
                _, _, put_together = _BY_THEIR_PARTS[name]
                return put_together(self.value(parts))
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
