"""The builds of the CPU kernels to try: all that this machine runs, or those in `LASC_CHECKED_KERNELS`."""

import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from unittest import mock

from lasc_torch.backends.cpu import native

_CHECKED = {
    file.name.partition(".")[0].removeprefix("_"): file
    for folder in filter(None, [os.environ.get("LASC_CHECKED_KERNELS")])
    for file in sorted(Path(folder).glob("_*.so"))
}
BUILDS = tuple(_CHECKED) if "LASC_CHECKED_KERNELS" in os.environ else native.instruction_sets()


@cache
def _module(build: str) -> ModuleType:
    if not _CHECKED:
        return importlib.import_module(f"lasc_torch.backends.cpu._{build}")
    spec = importlib.util.spec_from_file_location(f"_{build}", _CHECKED[build])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def running(build: str) -> Iterator[None]:
    with mock.patch.object(native, "kernels", return_value=_module(build)):
        yield
