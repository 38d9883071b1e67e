"""`lasc info`: what will run where, and whether the kernels are right on this machine."""

from typing import Any

import torch

from lasc_torch._support.environment import environment
from lasc_torch.backends import cpu
from lasc_torch.backends.registry import BACKENDS, ROUNDINGS, Backend, Job, backend_for
from lasc_torch.backends.triton import self_check
from lasc_torch.backends.triton.agreement import compare, worst_of
from lasc_torch.backends.triton.cases import Sizes, usual_cases
from lasc_torch.dictionary.kmeans import faiss_obstacle

# The op behind each line that `--check` prints.
_CHECKS = {
    "dense SIFT": "dense_sift",
    "dense colour": "dense_color",
    "resizing": "resize",
    "a JPEG's chroma": "smooth_chroma",
    "glances": "glance",
    "search by center": "search_centers",
    "search by likelihood": "search_subspaces",
    "search by residual": "search_subspaces",
    "projection": "project",
    "energies": "energies",
    "pooling": "pool_moments",
    "pooling of residuals": "pool_residuals",
    "pooling of posteriors": "pool_posteriors",
    "normalisation": "normalize",
    "the start of k-means": "spread_centers",
    "scatters": "cluster_scatters",
    "gradient of the distances": "search_centers_backward",
    "gradient of the input": "project_backward",
    "gradient of the bases": "pool_moments_backward",
}


def describe(device: torch.device, asked: bool) -> dict[str, Any]:
    """The device and why, the backend that `"auto"` takes, the state of each other one, and the versions."""
    if asked or device.type == "cuda":
        why = "as asked" if asked else "CUDA is present"
    else:
        why = "torch finds no GPU" if torch.version.cuda else "this build of torch has no CUDA"
    no_faiss = faiss_obstacle(device)
    found = environment(device)
    return {
        "device": f"{device} ({why})",
        "hardware": found["hardware"],
        "backend": backend_for(_job("search_centers", device)).name,
        **{f"{backend.name} backend": _state(backend, device) for backend in _kernel_backends()},
        "k-means": f"torch ({no_faiss})" if no_faiss else "faiss (installed)",
        **found["versions"],
    }


def check(device: torch.device) -> tuple[dict[str, str], list[str]]:
    """Run each backend's kernels against the torch path, whatever was remembered of them.

    Returns:
        A line for each check, and the names of those that failed.
    """
    obstacles = {backend.name: _obstacle(backend, device) for backend in _kernel_backends()}
    usable = [BACKENDS[name] for name, obstacle in obstacles.items() if obstacle is None]
    if not usable:
        return {"check": f"no kernel was run: {'; '.join(map(str, obstacles.values()))}"}, []
    if BACKENDS["triton"] in usable:
        self_check.forget(device)

    verdicts = {
        op: [_verdict(backend, op, device) for backend in usable if op in backend.entries]
        for op in dict.fromkeys(_CHECKS.values())
    }
    lines = {name: "; ".join(verdicts[op]) for name, op in _CHECKS.items() if verdicts[op]}
    failed = [name for name, op in _CHECKS.items() if not all(each.startswith("ok") for each in verdicts[op])]
    return {"check": f"ran the kernels of {' and '.join(backend.name for backend in usable)}"} | lines, failed


def _kernel_backends() -> list[Backend]:
    return [backend for backend in BACKENDS.values() if backend.name != "torch"]


def _job(op: str, device: torch.device) -> Job:
    usual = Sizes()
    return Job(op, device, k=usual.k, subspace_dim=usual.subspace_dim)


def _obstacle(backend: Backend, device: torch.device) -> str | None:
    obstacle = backend.obstacle(_job("search_centers", device))
    if obstacle is None and backend.name == "triton":
        return self_check.toolchain_fault(device)
    return obstacle


def _state(backend: Backend, device: torch.device) -> str:
    obstacle = _obstacle(backend, device)
    if obstacle:
        return f"cannot run: {obstacle}"
    if backend.name == "cpu":
        return cpu.describe()
    return "can run; each kernel is checked on its first use"


def _verdict(backend: Backend, op: str, device: torch.device) -> str:
    try:
        if backend.name == "triton":
            cases = dict.fromkeys(case for each in ROUNDINGS for case in usual_cases(op, Sizes(), each))
            outcome = worst_of(self_check.compare_tiles(case, device) for case in cases)
        else:
            outcome = worst_of(compare(backend.name, case, device) for case in usual_cases(op, Sizes()))
    except Exception as failure:
        return f"FAILED, {self_check.summary(failure)} ({backend.name})"
    return f"{'ok' if outcome.agrees else 'WRONG'}, off by {outcome.error:.0e} ({backend.name})"
