"""Finding the build of the kernels that suits this processor, and calling it."""

import importlib
import importlib.util
from functools import cache
from typing import Any

import torch
from torch import Tensor

NOT_BUILT = (
    "the compiled kernels were not built, as the install found no C++ compiler. "
    "Without them dense SIFT takes about six times as long on a CPU, and LASC about twice as long; "
    "install GCC or Clang with Python's headers, and then install lasc_torch again"
)

# Each build, the fastest first, with the vectors and the instruction for bytes that it needs.
_BUILDS = {
    "avx512_vnni": (("AVX512",), "avx512_vnni"),
    "avx512": (("AVX512",), None),
    "avx_vnni": (("AVX512", "AVX2"), "avx_vnni"),
    "avx2": (("AVX512", "AVX2"), None),
    "arm_dot": (None, "dot"),
    "baseline": (None, None),
}


@cache
def instruction_sets() -> tuple[str, ...]:
    """The builds that are installed and can run here, the fastest first."""
    # Torch has asked the processor, and lets ATEN_CPU_CAPABILITY lower the answer.
    widest = torch.backends.cpu.get_cpu_capability()
    return tuple(
        name
        for name, (vectors, instruction) in _BUILDS.items()
        if (vectors is None or widest in vectors)
        and (instruction is None or torch.cpu.get_capabilities().get(instruction))
        and importlib.util.find_spec(f"{__package__}._{name}")
    )


@cache
def kernels() -> Any:
    return importlib.import_module(f"{__package__}._{instruction_sets()[0]}")


def _as_argument(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().contiguous().resolve_neg().numpy()
    return tuple(map(_as_argument, value)) if isinstance(value, tuple) else value


def run(kernel: str, *arguments: Any) -> None:
    """Call a kernel on torch's threads. The outputs among the tensors must be contiguous."""
    getattr(kernels(), kernel)(*map(_as_argument, arguments), torch.get_num_threads())
