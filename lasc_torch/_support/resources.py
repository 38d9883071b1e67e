"""The device, its memory and the disk: what there is, and saying up front when it is too little."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import torch

Device = str | torch.device | None

_CGROUP = Path("/sys/fs/cgroup")


def resolve_device(device: Device) -> torch.device:
    """The named device or, for None, CUDA when present."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"{device!r} is no device; try 'cpu', 'cuda' or 'cuda:1'") from error
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"the device must be a CPU or CUDA; got {device}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no {device} here: torch sees {torch.cuda.device_count()} GPUs; use 'cpu'")
    return device


def free_memory(device: torch.device) -> int:
    """The bytes that this process can still take, within any container's or `ulimit`'s cap."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                free.append(cap - taken)
        with suppress(OSError, ValueError):
            free.append(int((_CGROUP / "memory.max").read_text()) - used.rss)
    return int(max(0, min(free)))


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def require_memory(what: str, size: int, device: torch.device, remedy: str) -> None:
    if size > 2**26 and size > (free := free_memory(device)):
        raise MemoryError(
            f"{what} needs {_gigabytes(size)} of {device.type} memory "
            f"and {_gigabytes(free)} is free; {remedy}"
        )


def require_disk(what: str, size: int, folder: Path, remedy: str) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(f"{what} need {_gigabytes(size)} in {folder} and {_gigabytes(free)} is free; {remedy}")
