"""Launching kernels, or recording the launches so that they can be compiled with no GPU."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
from torch import Tensor


@dataclass
class Recording:
    capability: int
    launches: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = field(default_factory=list)


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(capability: int) -> Iterator[Recording]:
    """Note the launches that a chip such as sm_86 would get, and run none."""
    token = _recording.set(record := Recording(capability))
    try:
        yield record
    finally:
        _recording.reset(token)


def _capability(like: Tensor) -> int | None:
    """Such as 86, or None in the interpreter."""
    if record := _recording.get():
        return record.capability
    if triton.knobs.runtime.interpret:
        return None
    major, minor = torch.cuda.get_device_capability(like.device)
    return 10 * major + minor


def dot_mode(precision: str, like: Tensor) -> str:
    """The `MODE` of `dot` that gives at least `precision` on this chip."""
    if (capability := _capability(like)) is None:
        return "rounded" if precision == "bfloat16" else "ieee"
    if capability < 80:
        return "ieee"
    return "tf32x3" if precision == "float32" else precision


def padded(size: int, least: int = 16) -> int:
    return max(least, 1 << (size - 1).bit_length())


def dim_block(dim: int, mode: str, other_side: int) -> int:
    """How much of D to multiply at once by a tile with `other_side` columns."""
    if mode in ("ieee", "rounded"):
        return 16
    return min(padded(dim), (2**11 if mode == "tf32x3" else 2**13) // max(64, other_side))


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run `kernel` on the device of its first argument."""
    if 0 in grid:
        return
    first = arguments[0]
    # Before Hopper a product's operands lie in registers, and four warps have too few.
    crowded = "MODE" in constants and _capability(first) != 90
    constants = {"num_warps": 8 if crowded else 4, "num_stages": 2} | constants
    if record := _recording.get():
        record.launches.append((kernel, arguments, constants))
        return
    with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
        kernel[grid](*arguments, **constants)
