"""Before `"auto"` takes a kernel on a card, the kernel must compile, launch and agree with torch there.

Whether Triton works at all goes with the machine's compiler and not with the card, so every process
tries that afresh. Each kernel's verdict is remembered on disk.
"""

import subprocess
import threading
import warnings
from functools import cache

import torch

from lasc_torch.backends.registry import ROUNDINGS, Job
from lasc_torch.backends.triton import verdicts
from lasc_torch.backends.triton.agreement import Outcome, compare, worst_of
from lasc_torch.backends.triton.tiles import MOST_TILES

_lock = threading.RLock()
_trusted: dict[Job, bool] = {}
_warned_of: set[str] = set()


def is_trusted(job: Job) -> bool:
    """Whether `"auto"` may give `job` to Triton. If not, this warns, once for each kernel."""
    if job not in _trusted:
        # A check waits for the card, which would break a capture. It is put off until after it.
        if job.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False
        with _lock:
            _judge(job)
    return _trusted[job]


@cache
def toolchain_fault(device: torch.device) -> str | None:
    """Why Triton can run no kernel here, and the remedy, or None if it can."""
    try:
        from lasc_torch.backends.triton.probe import run_probe

        run_probe(device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"Triton cannot compile or launch a kernel ({summary(error)}). {_remedy_for(error)}"
    return None


def compare_every_tile(job: Job) -> Outcome:
    """Try the kernel at each precision, with each tile that the autotuner may choose."""
    from lasc_torch.backends.triton.launch import forcing_tile

    outcomes = []
    for place in range(MOST_TILES if job.device.type == "cuda" else 1):
        with forcing_tile(place):
            outcomes += [compare("triton", job, precision) for precision in ROUNDINGS]
    return worst_of(outcomes)


def forget(device: torch.device) -> None:
    """Have every kernel checked again on its next use."""
    with _lock:
        _trusted.clear()
        _warned_of.clear()
        verdicts.forget_all(device)


def _judge(job: Job) -> None:
    fault = toolchain_fault(job.device)
    subject = "every op" if fault else job.op
    fault = fault or _kernel_fault(job)
    _trusted[job] = not fault
    if fault and subject not in _warned_of:
        _warned_of.add(subject)
        message = f"{subject} on {job.device} takes the slower torch path: {fault}"
        warnings.warn(f"{message} To silence this, pass backend='torch'.", RuntimeWarning, stacklevel=2)


def _kernel_fault(job: Job) -> str:
    """What is wrong with the kernel and the remedy, or `""` if nothing is."""
    name = f"{job.op}-k{job.k}-p{job.subspace_dim}"
    fault = verdicts.recall(job.device, name)
    if fault is not None:
        return fault
    remedy = "Try another version of torch and Triton; `lasc info --check` checks again."
    try:
        outcome = compare_every_tile(job)
    except torch.OutOfMemoryError:
        raise
    except OSError as failure:
        # A full disk or the like says nothing about the card, so it is not remembered.
        return f"its kernel cannot be compiled ({summary(failure)}). {_remedy_for(failure)}"
    except Exception as failure:
        fault = f"its kernel cannot be compiled or launched ({summary(failure)}). {remedy}"
    else:
        disagreement = f"its kernel disagrees with torch, by {outcome.error:.0e} at {outcome.precision}"
        fault = "" if outcome.agrees else f"{disagreement}. {remedy}"
    verdicts.remember(job.device, name, fault)
    return fault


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
