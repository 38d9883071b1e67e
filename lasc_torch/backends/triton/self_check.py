"""Before `"auto"` gives a call to a kernel, that very kernel must compile, launch and agree with torch.

Only what is certainly the kernel's own is remembered on disk: that it agrees, that it disagrees, or that it
brought the card down. Any other failure may pass, and so each process tries again.
"""

import subprocess
import threading
import warnings
from functools import cache

import torch

from lasc_torch.backends.devices import is_capturing
from lasc_torch.backends.registry import Job
from lasc_torch.backends.triton.agreement import Outcome, compare, worst_of
from lasc_torch.backends.triton.cases import Arguments, Case
from lasc_torch.backends.triton.tiles import MOST_TILES

_lock = threading.RLock()
_working: set[torch.device] = set()
_is_right: dict[tuple[Case, torch.device, int], bool] = {}
_warned_of: set[str] = set()


def is_trusted(device: torch.device) -> bool:
    """Whether Triton works there at all. If not, this warns, once."""
    if device in _working:
        return True
    # A check waits for the card, which would break a capture. It is put off until after it.
    if is_capturing(device):
        return False
    with _lock:
        if fault := toolchain_fault(device):
            _warn("every op", device, fault)
        else:
            _working.add(device)
    return not fault


def is_right_for(job: Job, arguments: Arguments) -> bool:
    """Whether the kernels that this call would launch agree with torch. If not, this warns, once an op."""
    from lasc_torch.backends.triton.launch import may_tune

    matrices = (each for each in arguments if isinstance(each, torch.Tensor) and each.ndim == 2)
    n_tiles = MOST_TILES if may_tune(max(map(len, matrices), default=0)) else 1
    key = (Case.like(job.op, arguments), job.device, n_tiles)
    if key not in _is_right:
        if is_capturing(job.device):
            return False
        with _lock:
            if key not in _is_right:
                fault = _kernel_fault(*key)
                _is_right[key] = not fault
                if fault:
                    _warn(job.op, job.device, fault)
    return _is_right[key]


@cache
def toolchain_fault(device: torch.device) -> str | None:
    """Why Triton can run no kernel here, and the remedy, or None if it can."""
    _wait_for(device)
    try:
        from lasc_torch.backends.triton.probe import run_probe

        run_probe(device)
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:
        return f"Triton cannot compile or launch a kernel ({summary(error)}). {_remedy_for(error)}"
    return None


def compare_tiles(case: Case, device: torch.device, n_tiles: int = MOST_TILES) -> Outcome:
    """Try the case with the first `n_tiles` of the tiles that the autotuner may choose."""
    from lasc_torch.backends.triton.launch import forcing_tile

    outcomes = []
    for place in range(n_tiles if device.type == "cuda" else 1):
        with forcing_tile(place):
            outcomes.append(compare("triton", case, device))
    return worst_of(outcomes)


def forget(device: torch.device) -> None:
    """Have every kernel checked again on its next use."""
    from lasc_torch.backends.triton import verdicts

    with _lock:
        _is_right.clear()
        _warned_of.clear()
        verdicts.forget_all(device)


def _kernel_fault(case: Case, device: torch.device, n_tiles: int) -> str:
    """What is wrong with the kernel and the remedy, or `""` if nothing is."""
    from lasc_torch.backends.triton import verdicts

    name = f"{case}, {n_tiles} tiles"
    fault = verdicts.recall(device, name)
    if fault is not None:
        return fault
    remedy = "Try another version of torch and Triton; `lasc info --check` checks again."
    _wait_for(device)
    try:
        outcome = compare_tiles(case, device, n_tiles)
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as failure:
        remedy = _remedy_for(failure) if isinstance(failure, OSError) else remedy
        fault = f"its kernel cannot be compiled or launched ({summary(failure)}). {remedy}"
        if _is_alive(device):
            return fault
    else:
        disagreement = f"its kernel disagrees with torch, by {outcome.error:.0e} at {outcome.precision}"
        fault = "" if outcome.agrees else f"{disagreement}. {remedy}"
    verdicts.remember(device, name, fault)
    return fault


def _warn(subject: str, device: torch.device, fault: str) -> None:
    if subject not in _warned_of:
        _warned_of.add(subject)
        message = f"{subject} on {device} takes the slower torch path: {fault}"
        warnings.warn(f"{message} To silence this, pass backend='torch'.", RuntimeWarning, stacklevel=2)


def _wait_for(device: torch.device) -> None:
    """An error in the user's earlier work is raised here, and so is not taken for a kernel's."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def _is_alive(device: torch.device) -> bool:
    try:
        _wait_for(device)
    except RuntimeError:
        return False
    return True


def summary(error: Exception) -> str:
    """Triton's messages quote whole kernels, and end with the cause."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1].strip()[:200]}"


def _remedy_for(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError | FileNotFoundError) or "compiler" in str(error):
        return "Install a C compiler and Python's headers (on Debian, gcc and python3-dev), or set CC."
    if isinstance(error, OSError):
        return "Set TRITON_CACHE_DIR to a folder that can be written and has room."
    return "Check that the driver, torch and Triton suit each other and this card."
