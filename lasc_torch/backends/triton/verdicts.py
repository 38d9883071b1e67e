"""What the self-check found, in Triton's cache: a folder for each card and versions, a file for each case.

A file is replaced whole, so processes can share the folder. One that is missing, damaged or cannot be
written costs only another check.
"""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
import triton

from lasc_torch._support.files import write_text


def recall(device: torch.device, case: str) -> str | None:
    """The fault that was found, `""` if there was none, or None if there is no verdict."""
    try:
        fault = json.loads(_file(device, case).read_text(encoding="utf-8"))["fault"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return fault if isinstance(fault, str) else None


def remember(device: torch.device, case: str, fault: str) -> None:
    file = _file(device, case)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_text(file, json.dumps({"fault": fault, "case": case, **_circumstances(device)}))


def forget_all(device: torch.device) -> None:
    for file in _file(device, "any").parent.glob("*.json"):
        with suppress(OSError):
            file.unlink()


def _file(device: torch.device, case: str) -> Path:
    folder, name = (
        hashlib.sha256(text.encode()).hexdigest()[:16] for text in (json.dumps(_circumstances(device)), case)
    )
    return Path(triton.knobs.cache.dir, "lasc_torch", folder, f"{name}.json")


def _circumstances(device: torch.device) -> dict[str, str]:
    """All that a verdict rests on."""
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
