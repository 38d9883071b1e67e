"""Turn a bag of local descriptors into one vector, by LASC or by one of its rivals."""

import importlib
from typing import TYPE_CHECKING, Any

from lasc_torch._support.public_names import PUBLIC_NAMES

if TYPE_CHECKING:
    from lasc_torch.api import *  # noqa: F403
else:
    __all__ = sorted(PUBLIC_NAMES)

__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # A name loads on first use, so that a program waits for no module that it does not need.
    if name not in PUBLIC_NAMES:
        raise AttributeError(f"module 'lasc_torch' has no attribute {name!r}")
    return getattr(importlib.import_module(PUBLIC_NAMES[name]), name)


def __dir__() -> list[str]:
    return [*PUBLIC_NAMES, "__version__"]
