"""The one place that chooses between torch and Triton."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

BACKENDS = ("auto", "torch", "triton")
PRECISIONS = ("float32", "tf32", "bfloat16")
MAX_TRITON_K = 32
MAX_TRITON_SUBSPACE_DIM = 128

Function = TypeVar("Function", bound=Callable[..., Any])


class BackendError(RuntimeError):
    """A backend was asked for by name and cannot run."""


@cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def triton_obstacle(
    device: torch.device, dtype: torch.dtype = torch.float32, k: int = 1, subspace_dim: int = 1
) -> str | None:
    """Why Triton cannot do this job, or None if it can."""
    if not _has_triton():
        return "Triton is not installed"
    if device.type == "cuda":
        if torch.version.hip or torch.cuda.get_device_capability(device) < (7, 5):
            return "the kernels need an NVIDIA card of compute capability 7.5 or later"
    elif os.environ.get("TRITON_INTERPRET") != "1":
        return f"the kernels need CUDA tensors, and these are on {device}"
    if dtype != torch.float32:
        return f"the kernels compute in float32, not {dtype}"
    if k > MAX_TRITON_K:
        return f"the kernels keep at most {MAX_TRITON_K} winners, not {k}"
    if subspace_dim > MAX_TRITON_SUBSPACE_DIM:
        return f"the kernels take subspace_dim up to {MAX_TRITON_SUBSPACE_DIM}, not {subspace_dim}"
    return None


def choose(function: Function, backend: str, like: Tensor, **sizes: int) -> Function:
    """`function`, or its twin: the one in `kernels` with the same file name and the same name."""
    if backend == "torch" or (backend == "auto" and not like.is_cuda):
        return function
    obstacle = triton_obstacle(like.device, like.dtype, **sizes)
    if obstacle is None:
        kernels = importlib.import_module(function.__module__.replace(".ops.", ".kernels."))
        return cast(Function, getattr(kernels, function.__name__))
    if backend == "triton":
        raise BackendError(f"backend='triton' cannot run: {obstacle}. Use backend='auto'.")
    return function


def tile_rows(like: Tensor, floats_per_row: int) -> int:
    """Rows to a tile: one that stays in a CPU's cache, or one that keeps a GPU busy."""
    return max(1, (2**20 if like.is_cpu else 2**25) // max(1, floats_per_row))
