"""Finished work on disk, named by a hash of all that it depends on."""

import hashlib
import inspect
import json
import marshal
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from lasc_torch._support.files import replacing

_PACKAGE = Path(__file__).parents[1]
_SCRATCH_NAME = re.compile(r"lasc-[0-9a-f]{32}-\d+\.(npy|safetensors)")


class Cache:
    """A folder that keeps small results, and below it `scratch`, for what only the split in progress needs.

    Only files that it named itself are ever deleted.
    """

    def __init__(self, folder: Path) -> None:
        self._kept = folder
        self._scratch = folder / "scratch"
        self._scratch.mkdir(parents=True, exist_ok=True)

    def key(self, *parts: Any) -> str:
        """A name for the work that `parts` describe. The library's own code is part of every key."""
        text = json.dumps([self._library_digests, torch.__version__, parts], sort_keys=True, default=repr)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def kept(self, key: str) -> Path:
        """The file for a result that stays."""
        return self._kept / f"{key}.safetensors"

    def scratch(self, key: str, number: int = 0, suffix: str = "npy") -> Path:
        """The file for one numbered part of a passing result."""
        return self._scratch / f"lasc-{key}-{number}.{suffix}"

    def scratch_bytes(self) -> int:
        """The size of the passing results that are there."""
        return sum(file.stat().st_size for file in self._scratch_files())

    def clear_scratch(self) -> None:
        """Delete the passing results."""
        for file in self._scratch_files():
            file.unlink()

    def _scratch_files(self) -> list[Path]:
        return [file for file in self._scratch.iterdir() if _SCRATCH_NAME.fullmatch(file.name)]

    @cached_property
    def _library_digests(self) -> list[str]:
        return [file_digest(file) for pattern in ("*.py", "*.so") for file in sorted(_PACKAGE.rglob(pattern))]


def file_digest(path: Path) -> str:
    """A hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def weights_digest(module: nn.Module) -> str:
    """A hash of a module's parameters and buffers."""
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy(force=True))
    return digest.hexdigest()


def class_digests(kind: type) -> list[str]:
    """A class's name and, if it is a user's, hashes of the code that defines it."""
    users_classes = [
        each for each in kind.__mro__ if not each.__module__.startswith(("lasc_torch.", "torch."))
    ]
    methods = [
        method for each in users_classes for method in vars(each).values() if inspect.isfunction(method)
    ]
    digests = set()
    for method in methods:
        file = Path(method.__code__.co_filename)
        # A class from a notebook has no file.
        content = file.read_bytes() if file.is_file() else marshal.dumps(method.__code__, 2)
        digests.add(hashlib.sha256(content).hexdigest())
    return [kind.__name__, *sorted(digests)]


def store(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write tensors, so that a kill leaves either the whole file or none."""
    with replacing(path) as partial:
        partial.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def fetch(path: Path, device: torch.device) -> dict[str, Tensor]:
    """Read what `store` wrote."""
    return {name: tensor.to(device, copy=True) for name, tensor in load_file(path).items()}
