"""Triton kernels for NVIDIA cards.

A file an op holds its kernels. `self_check` tries them on the user's card, and `launch` tunes them there.
Nothing is added atomically, so with the same tiles the same input gives the same bits.
"""

import importlib.util
import os
from functools import cache
from typing import Any

import torch

from lasc_torch.backends.registry import Backend, Job, add_backend, in_float32

MAX_K = 32
MAX_SUBSPACE_DIM = 128


@cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _on_a_supported_card(job: Job) -> str | None:
    if not _has_triton():
        return "Triton is not installed"
    if job.device.type != "cuda":
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return None if interpreted else f"the kernels need CUDA tensors, and these are on {job.device}"
    if torch.version.hip or torch.cuda.get_device_capability(job.device) < (7, 5):
        return "the kernels need an NVIDIA card of compute capability 7.5 or later"
    return None


def _few_winners(job: Job) -> str | None:
    return f"the kernels keep at most {MAX_K} winners, not {job.k}" if job.k > MAX_K else None


def _small_subspaces(job: Job) -> str | None:
    if job.subspace_dim > MAX_SUBSPACE_DIM:
        return f"the kernels take subspace_dim up to {MAX_SUBSPACE_DIM}, not {job.subspace_dim}"
    return None


def _is_trusted(job: Job) -> bool:
    from lasc_torch.backends.triton.self_check import is_trusted

    return is_trusted(job.device)


def _is_right_for(job: Job, arguments: tuple[Any, ...]) -> bool:
    from lasc_torch.backends.triton.self_check import is_right_for

    return is_right_for(job, arguments)


BACKEND = add_backend(
    Backend("triton", "cuda", (_on_a_supported_card, in_float32), _is_trusted, _is_right_for)
)
BACKEND.register("dense_sift", f"{__name__}.dense_sift:dense_sift")
BACKEND.register("dense_color", f"{__name__}.dense_color:dense_color")
BACKEND.register("search_centers", f"{__name__}.search_centers:search_centers", _few_winners)
BACKEND.register(
    "search_subspaces", f"{__name__}.search_subspaces:search_subspaces", _few_winners, _small_subspaces
)
BACKEND.register("project", f"{__name__}.project:project", _small_subspaces)
BACKEND.register("project_backward", f"{__name__}.project:project_backward", _small_subspaces)
BACKEND.register("pool_moments", f"{__name__}.pool_moments:pool_moments", _small_subspaces)
BACKEND.register("pool_moments_backward", f"{__name__}.pool_moments:pool_moments_backward", _small_subspaces)
BACKEND.register("search_centers_backward", f"{__name__}.search_centers:search_centers_backward")
BACKEND.register("energies", f"{__name__}.energies:energies", _small_subspaces)
BACKEND.register("pool_residuals", f"{__name__}.pool_residuals:pool_residuals")
BACKEND.register("pool_posteriors", f"{__name__}.pool_posteriors:pool_posteriors")
BACKEND.register("smooth_chroma", f"{__name__}.smooth_chroma:smooth_chroma")
BACKEND.register("resize", f"{__name__}.resize:resize")
BACKEND.register("glance", f"{__name__}.glance:glance")
BACKEND.register("normalize", f"{__name__}.normalize:normalize")
BACKEND.register("spread_centers", f"{__name__}.spread_centers:spread_centers")
BACKEND.register("cluster_scatters", f"{__name__}.cluster_scatters:cluster_scatters")
