"""The kernels' outputs."""

import math

import numpy as np
import torch
from torch import Tensor

_HUGE = 2**22
_CACHE_LINE = 64


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`torch.empty` on the CPU, but cheaper to touch for the first time.

    NumPy asks Linux for huge pages and torch does not. With small pages, the faults on one photo's
    descriptors take longer than computing them.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE:
        return torch.empty(shape, dtype=dtype, device="cpu")
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % _CACHE_LINE
    return torch.from_numpy(memory[skip : skip + size]).view(dtype).view(shape).detach()


def empty_moments(n_segments: int, n_entries: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Room for the first moments, the second moments and the masses."""
    return (
        empty(n_segments, n_entries, width),
        empty(n_segments, n_entries, width),
        empty(n_segments, n_entries, 1),
    )
