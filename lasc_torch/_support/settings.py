"""A module's settings: the arguments of its constructor, which it keeps as attributes."""

import inspect
from typing import Any


def settings_of(module: Any) -> dict[str, Any]:
    """The attributes that are named as its constructor's arguments."""
    parameters = inspect.signature(type(module)).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return {each.name: getattr(module, each.name) for each in named}


def require_settings(module: Any, changes: dict[str, Any]) -> None:
    """Refuse a name that the module's constructor does not take."""
    settings = module.settings()
    for name in changes:
        if name not in settings:
            raise ValueError(f"{type(module).__name__} has no setting {name!r}; it has {', '.join(settings)}")


def changed_copy(module: Any, changes: dict[str, Any]) -> Any:
    """A module like this one but for `changes`. A class with weights to keep writes `with_settings`."""
    require_settings(module, changes)
    if hasattr(module, "with_settings"):
        return module.with_settings(**changes)
    return type(module)(**module.settings() | changes)
