"""The hardware and versions behind a result."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from lasc_torch import __version__

_PACKAGES = ("torch", "triton", "faiss-gpu", "faiss-cpu", "kornia", "timm", "numpy", "pillow", "scikit-learn")


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def hardware(device: torch.device) -> str:
    """The processor and its threads, after the GPU if `device` is one."""
    cpu = f"{_processor()}, {torch.get_num_threads()} threads"
    return f"{torch.cuda.get_device_name(device)}; {cpu}" if device.type == "cuda" else cpu


def environment(device: torch.device) -> dict[str, Any]:
    """The `device`, the `hardware`, and the `versions` of the packages that a result may depend on."""
    versions = {"lasc_torch": __version__, "python": platform.python_version()}
    for name in _PACKAGES:
        for found in metadata.distributions(name=name):
            versions[name] = found.version
    return {"device": str(device), "hardware": hardware(device), "versions": versions}
