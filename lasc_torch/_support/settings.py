"""A module's settings: the arguments of its constructor, which it keeps as attributes."""

from typing import Any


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
