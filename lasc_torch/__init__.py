"""Turn a bag of local descriptors into one vector, by LASC or by one of its rivals."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lasc_torch.api import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # The names load on first use, so that `lasc --help` does not wait for torch.
    if name == "__all__" or not (name.startswith("_") or importlib.util.find_spec(f"{__name__}.{name}")):
        return getattr(importlib.import_module("lasc_torch.api"), name)
    raise AttributeError(f"module 'lasc_torch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
