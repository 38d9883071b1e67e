"""The device, its memory and the disk: what there is, and saying up front when it is too little."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import torch

Device = str | torch.device | None

_TOO_LITTLE_TO_ASK = 2**26
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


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


def with_its_number(device: torch.device) -> torch.device:
    """`cuda` as the card that it now stands for, such as `cuda:0`."""
    is_any = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_any else device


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
            cap, _ = process.rlimit(limit)
            if cap != psutil.RLIM_INFINITY:
                free.append(cap - taken)
        free += [cap - used.rss for cap in _memory_caps()]
    return int(max(0, min(free)))


def _memory_caps() -> list[int]:
    caps = []
    for folder in _cgroup_folders():
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                caps.append(int((folder / name).read_text()))
    return caps


def _cgroup_folders() -> list[Path]:
    """The folders of this process's control groups and of all above them, whose limits bind it too.

    A line of /proc/self/cgroup reads `0::/a/b` in version 2, and `4:memory:/a/b` in version 1,
    where each controller has a tree of its own. In a container only the tree's root may exist.
    """
    folders = [_CGROUPS, _CGROUPS / "memory"]
    with suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == "" or "memory" in controllers.split(","):
                group = Path(path.lstrip("/"))
                folders += [_CGROUPS / controllers / each for each in (group, *group.parents)]
    return folders


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def require_memory(what: str, size: int, device: torch.device, remedy: str) -> None:
    """Raise `MemoryError` unless `size` bytes are free on `device`."""
    if size <= _TOO_LITTLE_TO_ASK:
        return
    free = free_memory(device)
    if size > free:
        raise MemoryError(
            f"{what} needs {gigabytes(size)} of {device.type} memory and {gigabytes(free)} is free; {remedy}"
        )


def require_disk(what: str, size: int, folder: Path, remedy: str) -> None:
    """Raise `OSError` unless `size` bytes are free in `folder`."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OSError(f"{what} need {gigabytes(size)} in {folder} and {gigabytes(free)} is free; {remedy}")
