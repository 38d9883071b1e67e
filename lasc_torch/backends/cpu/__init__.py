"""The compiled CPU kernels of `csrc/`. Each file here allocates an op's outputs, and calls its kernel."""

from lasc_torch.backends.cpu import native
from lasc_torch.backends.registry import Backend, Job, add_backend, in_float32


def _on_a_cpu(job: Job) -> str | None:
    if job.device.type != "cpu":
        return f"the compiled kernels need CPU tensors, and these are on {job.device}"
    return None


def _is_built(job: Job) -> str | None:
    return None if native.instruction_sets() else native.NOT_BUILT


def describe() -> str:
    """What `lasc info` says of these kernels."""
    if native.instruction_sets():
        return f"compiled kernels, for {native.instruction_sets()[0]}"
    return native.NOT_BUILT


def has_quick_bytes() -> bool:
    """Whether the build in use has instructions that multiply bytes."""
    return native.instruction_sets()[:1] not in ((), ("baseline",))


BACKEND = add_backend(Backend("cpu", "cpu", conditions=(_on_a_cpu, _is_built, in_float32)))
BACKEND.register("dense_sift", f"{__name__}.dense_sift:dense_sift")
BACKEND.register("dense_color", f"{__name__}.dense_color:dense_color")
BACKEND.register("search_centers", f"{__name__}.search_centers:search_centers")
BACKEND.register("search_centers_backward", f"{__name__}.search_centers:search_centers_backward")
BACKEND.register("search_subspaces", f"{__name__}.search_subspaces:search_subspaces")
BACKEND.register("project", f"{__name__}.project:project")
BACKEND.register("project_backward", f"{__name__}.project:project_backward")
BACKEND.register("energies", f"{__name__}.energies:energies")
BACKEND.register("pool_moments", f"{__name__}.pool_moments:pool_moments")
BACKEND.register("pool_moments_backward", f"{__name__}.pool_moments:pool_moments_backward")
BACKEND.register("pool_residuals", f"{__name__}.pool_residuals:pool_residuals")
BACKEND.register("pool_posteriors", f"{__name__}.pool_posteriors:pool_posteriors")
BACKEND.register("pool_sift_moments", f"{__name__}.pool_sift_moments:pool_sift_moments")
