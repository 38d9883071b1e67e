"""What the self-check found, on disk: a folder for each card and set of versions, and a file for each kernel.

A file is replaced whole, so processes can share the folder. One that is missing, damaged or cannot be
written costs only another check.
"""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import torch

from lasc_torch._support.files import write_text


def recall(device: torch.device, name: str) -> str | None:
    """The fault that was found, `""` if there was none, or None if there is no verdict."""
    try:
        fault = json.loads(_file(device, name).read_text(encoding="utf-8"))["fault"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return fault if isinstance(fault, str) else None


def remember(device: torch.device, name: str, fault: str) -> None:
    file = _file(device, name)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_text(file, json.dumps({"fault": fault, **_circumstances(device)}))


def forget_all(device: torch.device) -> None:
    for file in _file(device, "any").parent.glob("*.json"):
        with suppress(OSError):
            file.unlink()


def _file(device: torch.device, name: str) -> Path:
    digest = hashlib.sha256(json.dumps(_circumstances(device)).encode()).hexdigest()
    return platformdirs.user_cache_path("lasc_torch") / "verdicts" / digest[:16] / f"{name}.json"


def _circumstances(device: torch.device) -> dict[str, str]:
    """All that a verdict rests on."""
    import triton

    return {
        "card": torch.cuda.get_device_name(device) if device.type == "cuda" else "the interpreter",
        "torch": torch.__version__,
        "triton": triton.__version__,
        "kernels": _source_digest(),
    }


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
