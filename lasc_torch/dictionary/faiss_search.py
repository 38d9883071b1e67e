"""The nearest centres by faiss, for k-means, on the points' own device."""

import importlib
import sys
from typing import Any

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.resources import free_memory

# Its BLAS reserves this much for each thread on import, and crashes the process if it cannot.
_BYTES_A_THREAD = 2**27
# faiss-gpu is built for these alone, and on another chip ends the process.
_FIRST_CHIP, _LAST_CHIP = (7, 0), (9, 0)
# Left to itself it takes 1.5 GB beside torch's pool.
_SCRATCH_BYTES = 2**27


def _faiss() -> Any:
    return importlib.import_module("faiss")


def obstacle() -> str | None:
    """Why faiss cannot search, or None if it can."""
    if sys.platform == "darwin":
        return "on macOS faiss and torch clash over OpenMP"
    if distributed.n_processes() > 1:
        return "under torchrun the library's own search is used"
    needed = _BYTES_A_THREAD * (torch.get_num_threads() + 2)
    if "faiss" not in sys.modules and free_memory(torch.device("cpu")) < needed:
        return "too little memory is free to load faiss"
    try:
        _faiss()
    except (ImportError, RuntimeError, OSError) as error:
        return f"faiss cannot be imported ({error})"
    return None


class FaissSearch:
    """A flat index that reads and writes tensors where they lie.

    A faiss with no code for the points' card searches them on the host.
    """

    def __init__(self, dim: int, device: torch.device) -> None:
        faiss = _faiss()
        has_gpus = device.type == "cuda" and faiss.get_num_gpus() > 0
        if has_gpus and _FIRST_CHIP <= torch.cuda.get_device_capability(device) <= _LAST_CHIP:
            self._device = device
            # On torch's own stream, its work needs no waiting for.
            stream = faiss.cast_integer_to_cudastream_t(torch.cuda.current_stream(device).cuda_stream)
            self._resources = faiss.StandardGpuResources()
            self._resources.setTempMemory(_SCRATCH_BYTES)
            self._resources.setDefaultStream(device.index, stream)
            config = faiss.GpuIndexFlatConfig()
            config.device = device.index
            self._index = faiss.GpuIndexFlatL2(self._resources, dim, config)
        else:
            self._device = torch.device("cpu")
            self._index = faiss.IndexFlatL2(dim)

    def __call__(self, points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's nearest centre and its squared distance from it, both `(N,)`."""
        faiss = _faiss()
        # faiss expands |y - mu|^2 as it stands, which cancels badly far from the origin.
        origin = centers.mean(0)
        queries = (points - origin).to(self._device, torch.float32).contiguous()
        stored = (centers - origin).to(self._device, torch.float32).contiguous()
        distances = queries.new_empty(len(queries))
        labels = queries.new_empty(len(queries), dtype=torch.int64)
        self._index.reset()
        self._index.add_c(len(stored), faiss.cast_integer_to_float_ptr(stored.data_ptr()))
        self._index.search_c(
            len(queries),
            faiss.cast_integer_to_float_ptr(queries.data_ptr()),
            1,
            faiss.cast_integer_to_float_ptr(distances.data_ptr()),
            faiss.cast_integer_to_idx_t_ptr(labels.data_ptr()),
        )
        # A distance that overflows finds nothing, which faiss marks by -1.
        return labels.clamp_(min=0).to(points.device), distances.to(points)
