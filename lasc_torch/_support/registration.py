"""The classes that a file, a config or a flag may name: the public ones, and those registered."""

import importlib
import runpy
from typing import Any, TypeVar

import lasc_torch

T = TypeVar("T")

_REGISTERED: dict[str, type[Any]] = {}
# Stages that a model hands out, and that may be saved alone. Importing their modules registers them.
_PRIVATE_STAGES = {
    "CenteredMean": "lasc_torch.encoders.centered_mean",
    "DefectBackbone": "lasc_torch.tasks.defects.networks",
    "Extremes": "lasc_torch.encoders.extremes",
    "FeatureStreams": "lasc_torch.features.streams",
    "JoinedBackbones": "lasc_torch.tasks.defects.networks",
    "Layout": "lasc_torch.tasks.defects.layout",
    "RidgeHead": "lasc_torch.svm.ridge",
    "Scoring": "lasc_torch.tasks.defects.scoring",
    "Standardizer": "lasc_torch.learning.standardizer",
    "Stream": "lasc_torch.encoders.streams",
    "StreamEncoder": "lasc_torch.encoders.streams",
    "TokenCodec": "lasc_torch.tasks.search.codec",
    "View": "lasc_torch.tasks.defects.views",
}


def register(kind: type[T]) -> type[T]:
    """Make a subclass of `Encoder` or `Features` known by its name. Use it as a decorator.

    It can then be saved and loaded, and named in a config or by `--encoder`. A file holds only the
    name, so the program that loads it must have registered the class too.

    Args:
        kind: The class.

    Returns:
        The same class.

    Raises:
        ValueError: If another class has that name.

    Example:
        >>> import lasc_torch as lt
        >>> @lt.register
        ... class SquaredVLAD(lt.VLAD):
        ...     def normalize(self, pooled):
        ...         return super().normalize(pooled.square())
    """
    if not isinstance(kind, type):
        raise TypeError(f"register takes a class, and got {kind!r}; write @lt.register above the class")
    name = kind.__name__
    # Running a definition again, as a notebook does, replaces it.
    owner = (getattr(lasc_torch, name) if is_public(name) else _REGISTERED.get(name, kind)).__module__
    if owner != kind.__module__:
        raise ValueError(f"the name {name!r} is taken by {owner}; rename the class")
    _REGISTERED[name] = kind
    return kind


def registered_subclasses(base: type[T]) -> dict[str, type[T]]:
    """The users' classes that derive from `base`, by name."""
    theirs = {name: kind for name, kind in _REGISTERED.items() if name not in _PRIVATE_STAGES}
    return {name: kind for name, kind in theirs.items() if issubclass(kind, base)}


def is_public(name: str) -> bool:
    """Whether `lasc_torch` itself offers this name."""
    return name in lasc_torch.__all__


def class_named(name: str) -> type[Any] | None:
    """The public or registered class of that name, if any. Only the class's own module is imported."""
    if name in _PRIVATE_STAGES and name not in _REGISTERED:
        importlib.import_module(_PRIVATE_STAGES[name])
    if not is_public(name):
        return _REGISTERED.get(name)
    public = getattr(lasc_torch, name)
    return public if isinstance(public, type) else None


def is_known(kind: type[Any]) -> bool:
    """Whether `kind` is what its name stands for, or an earlier run of the same definition."""
    named = class_named(kind.__name__)
    return named is not None and named.__module__ == kind.__module__


def run_plugin(plugin: str) -> None:
    """Run the `.py` file, or import the module, in which a user registers classes."""
    if plugin.endswith(".py"):
        runpy.run_path(plugin, run_name=plugin)
    else:
        importlib.import_module(plugin)
