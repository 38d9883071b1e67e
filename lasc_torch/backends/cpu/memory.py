"""Large buffers."""

import math

import numpy as np
import torch
from torch import Tensor

_HUGE = 2**22
_CACHE_LINE = 64


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty(shape)`, cheaper to touch for the first time on a CPU.

    NumPy asks Linux for huge pages and torch does not. With small pages, the faults on one photo's
    descriptors can take as long as computing them.
    """
    size = math.prod(shape) * like.element_size()
    if size < _HUGE or not like.is_cpu or type(like) is not Tensor or torch.compiler.is_compiling():
        return like.new_empty(shape)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % _CACHE_LINE
    return torch.from_numpy(memory[skip : skip + size]).view(like.dtype).view(shape).detach()
