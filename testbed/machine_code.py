"""Compiling a Triton launch for a chip that is not here, and reading what the result needs."""

import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from lasc_torch.backends.triton.launch import Launch, options_for
from lasc_torch.backends.triton.tiles import Tile
from testbed.hazards import count_hazards

_POINTERS = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.bfloat16: "*bf16",
    torch.int64: "*i64",
    torch.uint8: "*u8",
}
_INSTRUCTIONS = {"tcgen05.mma": "tcgen05", "wgmma.mma": "wgmma", "mma.sync": "mma"}


class Needs(NamedTuple):
    """What a compiled kernel needs. `products` is the tensor cores' work over the least that would do.

    `hazards` counts the instructions that write to an input of a product that is still in flight.
    """

    registers: int
    spilled_bytes: int
    shared_bytes: int
    tensor_cores: str
    products: float
    hazards: int


def variant_of(launch: Launch) -> tuple[Any, ...]:
    """Launches that share this share their compiled code."""
    kinds = tuple(getattr(each, "dtype", type(each)) for each in launch.arguments)
    return launch.kernel.__name__, kinds, tuple(launch.constants.items()), launch.tiles


def compile_for(chip: int, launch: Launch, tile: Tile | None) -> Any:
    """Compile as the launch would, which marks aligned pointers as such."""
    constants = launch.constants | (options_for(tile) if tile else {})
    options = {name: constants.pop(name) for name in constants.keys() - set(launch.kernel.arg_names)}
    signature = {}
    attributes = {}
    for place, (parameter, value) in enumerate(zip(launch.kernel.params, launch.arguments, strict=False)):
        if value is None:
            constants[parameter.name] = None
        elif isinstance(value, torch.Tensor):
            signature[parameter.name] = _POINTERS[value.dtype]
            if not parameter.do_not_specialize_on_alignment:
                attributes[(place,)] = [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "i32" if isinstance(value, int) else "fp32"
    signature = {name: signature.get(name, "constexpr") for name in launch.kernel.arg_names}
    source = triton.compiler.ASTSource(launch.kernel, signature, constants, attributes)
    return triton.compile(source, target=GPUTarget("cuda", chip, 32), options=options)


def needs_of(compiled: Any) -> Needs:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", cubin]
        has_wgmma = "wgmma.mma" in compiled.asm["ptx"]
        listing = (
            subprocess.run(command, check=True, capture_output=True, text=True).stdout if has_wgmma else ""
        )
    used = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    kinds = [kind for instruction, kind in _INSTRUCTIONS.items() if instruction in compiled.asm["ptx"]]
    return Needs(
        registers=int(used["REG"]),
        spilled_bytes=int(used["STACK"]),
        shared_bytes=compiled.metadata.shared,
        tensor_cores=kinds[0] if kinds else "none",
        products=_products_over_least(compiled.asm["ttgir"]),
        hazards=count_hazards(listing),
    )


def _products_over_least(code: str) -> float:
    """The most that any product issues, over what its result needs.

    The compiler lays instructions over a result in a fixed pattern. With 8 warps down and 16 rows to an
    instruction the pattern spans 128 rows, so for a result of 64 rows every product is issued twice.
    Counting instructions in the machine code would count unrolled loops as well.
    """
    spans = {}
    warp_level = r"(#\w+) = #ttg.nvidia_mma<.*?warpsPerCTA = \[(\d+), (\d+)\].*?instrShape = \[(\d+), (\d+)"
    for name, *numbers in re.findall(warp_level, code):
        warps_down, warps_across, rows, columns = map(int, numbers)
        spans[name] = (warps_down * rows, warps_across * columns)
    block_level = r"(#\w+) = #ttng.tensor_memory_encoding<blockM = (\d+), blockN = (\d+)"
    for name, rows, columns in re.findall(block_level, code):
        spans[name] = (int(rows), int(columns))

    ratios = [1.0]
    for line in re.findall(r"(?:tt\.dot|ttng\.warp_group_dot|ttng\.tc_gen5_mma) .*", code):
        *result, layout = re.findall(r"<(\d+)x(\d+)xf32, (#\w+)", line)[-1]
        if layout in spans:
            excess = [span / int(size) for span, size in zip(spans[layout], result, strict=True)]
            ratios.append(math.prod(max(1.0, each) for each in excess))
    return max(ratios)
