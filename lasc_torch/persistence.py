"""Saving and loading: tensors in a safetensors file, and everything else as JSON in its header."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lasc_torch import __version__
from lasc_torch._support.files import replacing
from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.presets import ENCODERS
from lasc_torch.features.backbone import Backbone
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.learning.estimator import as_tensor
from lasc_torch.reduction import REDUCERS
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.tasks.bag_encoder import BagEncoder
from lasc_torch.tasks.image_classifier import ImageClassifier

FORMAT_VERSION = 1

# The only classes that a file can name.
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*ENCODERS.values(), *REDUCERS, DenseSIFT, Backbone, LinearSVM, BagEncoder, ImageClassifier)
}
_LEARNT_NAME = re.compile(r"[A-Za-z]\w*_")
_CPU = torch.device("cpu")


class _Writer:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def tensor(self, tensor: Tensor, key: str) -> str:
        self.tensors[key] = tensor.detach().to(_CPU, memory_format=torch.contiguous_format, copy=True)
        return key

    def value(self, value: Any, key: str) -> Any:
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case Tensor():
                return {"tensor": self.tensor(value, key)}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self.tensor(as_tensor(value, _CPU), key)}
            case np.ndarray() if value.dtype.kind in "UO":
                return {"names" if value.dtype.kind == "U" else "objects": self.value(value.tolist(), key)}
            case list() | tuple():
                return [self.value(item, f"{key}.{i}") for i, item in enumerate(value)]
            case Mapping():
                return {"pairs": self.value(list(value.items()), key)}
            case np.random.RandomState():
                return None
        if _CLASSES.get(type(value).__name__) is not type(value):
            raise TypeError(f"cannot save {key}, a {type(value).__name__}: only lasc_torch's own classes")
        settings, state = _parts(value)
        return {
            "class": type(value).__name__,
            "settings": {name: self.value(item, f"{key}.{name}") for name, item in settings.items()},
            "state": {name: self.value(item, f"{key}.{name}") for name, item in state.items()},
        }


def _parts(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that build a model, and what it has learnt."""
    if not isinstance(model, BaseEstimator):
        blank = isinstance(model, Encoder) and not model.is_fitted
        return model.settings(), {} if blank else model.state_dict()
    settings = model.get_params(deep=False)
    del settings["device"]
    if isinstance(model, ImageClassifier):
        # The fitted stages stand in for these on loading, so that no weights are stored twice.
        del settings["features"], settings["progress"]
        settings["encoder"] = "fitted" if model.encoder and model.encoder.is_fitted else "blank"
    return settings, {name: v for name, v in vars(model).items() if _LEARNT_NAME.fullmatch(name)}


class _Reader:
    def __init__(self, file: Any, device: Device, backbone: nn.Module | None) -> None:
        self.file, self.device, self.backbone = file, device, backbone

    def tensor(self, key: str) -> Tensor:
        # The copy is aligned as the original was, and rounding can depend on that.
        tensor: Tensor = self.file.get_tensor(key).clone()
        return tensor

    def value(self, node: Any) -> Any:
        match node:
            case list():
                return tuple(map(self.value, node))
            case {"tensor": key}:
                return self.tensor(key).to(self.device or _CPU)
            case {"array": key}:
                return self.tensor(key).numpy()
            case {"names": list(names)}:
                return np.array(names, str)
            case {"objects": list(objects)}:
                return np.array(objects, object)
            case {"pairs": pairs}:
                return dict(self.value(pairs))
            case {"class": name, "settings": dict(settings), "state": dict(state)}:
                if name not in _CLASSES:
                    raise ValueError(f"it names an unknown class, {name!r}")
                settings, state = ({k: self.value(v) for k, v in part.items()} for part in (settings, state))
                build = self.estimator if issubclass(_CLASSES[name], BaseEstimator) else self.module
                return build(_CLASSES[name], settings, state)
            case dict():
                raise ValueError(f"it holds an unknown entry with the keys {list(node)}")
        return node

    def module(self, kind: Any, settings: dict[str, Any], state: dict[str, Any]) -> Any:
        if kind is Backbone:
            return self.network(settings, state)
        # On the meta device the settings take no memory until the file's own tensors bear them out.
        with torch.device("meta" if state else _CPU):
            module = kind(**settings)
        if state:
            module.load_state_dict(state, assign=True)
        return module

    def network(self, settings: dict[str, Any], state: dict[str, Any]) -> Any:
        if settings["model"] is None:
            if self.backbone is None:
                raise ValueError("its backbone has no name; build that network and pass it as backbone=")
            settings["model"] = self.backbone
        else:
            with torch.device("meta"):
                Backbone(**settings, pretrained=False).load_state_dict(state, assign=True)
        with torch.random.fork_rng(devices=[]):
            network = Backbone(**settings, pretrained=False)
        network.load_state_dict(state)
        return network.to(self.device)

    def estimator(self, kind: Any, settings: dict[str, Any], state: dict[str, Any]) -> Any:
        if kind is ImageClassifier:
            fitted = state["encoder_"]
            encoder = fitted if settings["encoder"] == "fitted" else type(fitted)(**fitted.settings())
            settings |= {"features": state["features_"], "encoder": encoder}
        if not all(map(_LEARNT_NAME.fullmatch, state)):
            raise ValueError(f"it holds attributes that no {kind.__name__} learns")
        estimator = kind(**settings, device=self.device)
        vars(estimator).update(state)
        return estimator


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Save a fitted encoder or estimator, or a feature extractor. The write is atomic."""
    if isinstance(model, Encoder):
        model.check_fitted()
    elif isinstance(model, BaseEstimator):
        check_is_fitted(model)
    writer = _Writer()
    header = {
        "format": "lasc_torch",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "model": json.dumps(writer.value(model, "model")),
    }
    with replacing(Path(path)) as partial:
        try:
            save_file(writer.tensors, partial, header)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def load(path: str | os.PathLike[str], device: Device = None, backbone: nn.Module | None = None) -> Any:
    """Load what `save` wrote. Nothing in a file is ever run, and nothing is downloaded.

    Args:
        device: Where it is to compute. By default modules are on the CPU, and estimators choose as
            new ones do.
        backbone: For a `Backbone` that was not built by name, a network of the same architecture.
            It receives the saved weights.
    """
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no model file {path}; check the path")
    device = device and resolve_device(device)
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != "lasc_torch":
                raise ValueError("it is a safetensors file, but lasc_torch did not write it")
            if not 1 <= (version := int(header["format_version"])) <= FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {version} and this release reads up to {FORMAT_VERSION}; "
                    "upgrade lasc_torch"
                )
            return _Reader(file, device, backbone).value(json.loads(header["model"]))
    except SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is cut short, or not a model file ({error})") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (KeyError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({type(error).__name__}: {error})") from error
