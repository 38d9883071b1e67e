"""The compiled CPU kernels of `csrc/`."""

from lasc_torch.backends.registry import Backend, Job, add_backend, in_float32


def _on_a_cpu(job: Job) -> str | None:
    if job.device.type != "cpu":
        return f"the compiled kernels need CPU tensors, and these are on {job.device}"
    return None


BACKEND = add_backend(Backend("cpu", "cpu", conditions=(_on_a_cpu, in_float32)))
