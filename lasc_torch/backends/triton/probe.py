"""The least kernel there is. If it cannot run, none can."""

import torch
import triton
import triton.language as tl

from lasc_torch.backends.triton.launch import launch


@triton.jit
def probe_kernel(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def run_probe(device: torch.device) -> None:
    """Compile and launch, without waiting for the result."""
    launch(probe_kernel, (1,), torch.empty(1, dtype=torch.float32, device=device))
