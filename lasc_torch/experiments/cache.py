"""Finished work on disk, named by a hash of all that it depends on."""

import hashlib
import json
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from lasc_torch._support.files import replacing


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Cache:
    """`kept` holds small results; `scratch` holds what only the split in progress needs."""

    def __init__(self, folder: Path) -> None:
        self.kept, self.scratch = folder, folder / "scratch"
        self.scratch.mkdir(parents=True, exist_ok=True)

    @cached_property
    def _code(self) -> list[str]:
        return [file_digest(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]

    def key(self, *parts: Any) -> str:
        """The library's own source is part of every key."""
        text = json.dumps([self._code, torch.__version__, parts], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch)
        self.scratch.mkdir()


def store(path: Path, tensors: dict[str, Tensor]) -> None:
    with replacing(path) as partial:
        partial.write_bytes(save({name: t.cpu().contiguous() for name, t in tensors.items()}))


def fetch(path: Path, device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device, copy=True) for name, tensor in load_file(path).items()}
