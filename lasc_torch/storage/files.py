"""Saving and loading: tensors in a safetensors file, and everything else as JSON in its header.

Each class says how it is stored, through `_support.saving`. `PCA(2)`, once fitted, becomes

    {"class": "PCA",
     "settings": {"n_components": 2, ...},
     "state": {"mean_": {"array": "model.state.mean_"}, ...}}

where `model.state.mean_` is the key of one of the file's tensors.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from lasc_torch import __version__
from lasc_torch._support.files import replacing
from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.backends.registry import BACKENDS
from lasc_torch.storage import forms as saving
from lasc_torch.storage.forms import Loading, Stored

FORMAT_VERSION = 2

FilePath = str | os.PathLike[str]


def save(model: Any, path: FilePath) -> None:
    """Write a model to one safetensors file. A failure leaves any earlier file whole.

    Args:
        model: A feature extractor, a fitted encoder or estimator, or a scikit-learn `Pipeline` of such
            estimators. A subclass of one's own must be registered.
        path: The file to write, or the folder for an `ImageIndex`.

    Raises:
        TypeError: If the model holds an object of a class that `load` could not build.

    Example:
        >>> import tempfile
        >>> import lasc_torch as lt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lt.save(lt.DenseSIFT(stride=8), f"{folder}/sift.safetensors")
        ...     os.listdir(folder)
        ['sift.safetensors']
    """
    _require_fitted(model)
    if hasattr(model, "save_folder"):
        model.save_folder(Path(path), partial(_write_file, model))
    else:
        _write_file(model, Path(path))


def load(path: FilePath, device: Device = None, backbone: nn.Module | None = None) -> Any:
    """Read what `save` wrote. Nothing in a file is ever run, and nothing is downloaded.

    A `backend` that needs particular hardware comes back as `"auto"`.

    Args:
        path: The file or folder to read.
        device: Where the model is to compute. By default modules are on the CPU, and estimators choose
            as new ones do.
        backbone: For a `Backbone` that was not built by name, a network of the same architecture.
            It receives the saved weights.

    Returns:
        The model.

    Raises:
        ValueError: If the file is damaged, too new, or names a class that is not registered.

    Example:
        >>> import tempfile
        >>> import lasc_torch as lt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lt.save(lt.VLAD(4, 2).fit(torch.randn(50, 4)), f"{folder}/vlad.safetensors")
        ...     lt.load(f"{folder}/vlad.safetensors")
        VLAD(
          in_features=4, n_clusters=2
          (dictionary): Codebook()
        )
    """
    chosen_device = None if device is None else resolve_device(device)
    with _opened(path) as (file, header):
        loading = Loading(header["format_version"], chosen_device, backbone)
        model = _Reader(file, loading).value(header["model"])
    if os.path.isdir(path) and hasattr(model, "open_folder"):
        model.open_folder(Path(path))
    return model


def read_header(path: FilePath) -> dict[str, Any]:
    """A file's `format_version`, `written_by` and `model`, the parsed JSON. Nothing is built."""
    with _opened(path) as (_, header):
        return header


def _write_file(model: Any, path: Path) -> None:
    writer = _Writer()
    header = {
        "format": "lasc_torch",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "model": json.dumps(writer.node(model, "model")),
    }
    with replacing(path) as unfinished:
        try:
            save_file(writer.tensors, unfinished, header)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def _require_fitted(model: Any) -> None:
    if hasattr(model, "check_fitted"):
        model.check_fitted()
    elif hasattr(model, "get_params"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The open file and its header. Whatever goes wrong in the block is reported as the file's fault."""
    if os.path.isdir(path):
        path = Path(path, saving.FILE_IN_A_FOLDER)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no model file {path}; check the path")
    try:
        with safe_open(path, "pt") as file:
            yield file, _parsed_header(file.metadata() or {})
    except SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is cut short, or not a model file ({error})") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except torch.OutOfMemoryError:
        raise
    except (LookupError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({type(error).__name__}: {error})") from error


def _parsed_header(header: dict[str, str]) -> dict[str, Any]:
    if header.get("format") != "lasc_torch":
        raise ValueError("it is a safetensors file, but lasc_torch did not write it")
    version = int(header["format_version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version} and this release reads up to {FORMAT_VERSION}; "
            "upgrade lasc_torch"
        )
    return header | {"format_version": version, "model": json.loads(header["model"])}


class _Writer:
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
        name = saving.stored_name(type(model))
        if name is None:
            raise TypeError(
                f"cannot save {key}, a {type(model).__name__}: only lasc_torch's own classes, "
                "and subclasses under @lt.register"
            )
        settings, state = saving.to_stored(model)
        return {
            "class": name,
            "settings": {name: self.node(item, f"{key}.settings.{name}") for name, item in settings.items()},
            "state": {name: self.node(item, f"{key}.state.{name}") for name, item in state.items()},
        }


class _Reader:
    """Turns a JSON node back into a value."""

    def __init__(self, file: Any, loading: Loading) -> None:
        self.file = file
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
        kind = saving.stored_class(class_name)
        if kind is None:
            raise ValueError(
                f"it names an unknown class, {class_name!r}; if that is a registered class, "
                "import the module that defines it first (on the command line, with --plugin)"
            )
        settings = {name: self.value(node) for name, node in setting_nodes.items()}
        state = {name: self.value(node) for name, node in state_nodes.items()}
        if _needs_particular_hardware(settings.get("backend")):
            settings["backend"] = "auto"
        return saving.from_stored(kind, Stored(settings, state), self.loading)


def _needs_particular_hardware(backend: Any) -> bool:
    return backend in BACKENDS and BACKENDS[backend].device_type is not None
