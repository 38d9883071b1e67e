"""Compile every kernel for four chips, with no GPU, and report what each needs."""

import itertools
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.timing import Row, Setup
from lasc_torch.backends.registry import PRECISIONS
from lasc_torch.backends.triton import dense_sift, pool_moments, project, search_centers, search_subspaces
from lasc_torch.backends.triton.launch import recording

SHARED_MEMORY = {75: 64 * 1024, 80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
SIFT_SHAPE, DEEP_SHAPE = (128, 256, 64), (2048, 32, 128)
_POINTERS = {torch.float32: "*fp32", torch.int64: "*i64"}


def launch_lasc(shape: tuple[int, int, int], precision: str, device: str = "meta") -> None:
    (dim, m, p), n, k = shape, 4096, 3
    with torch.device(device):
        values, centers, bases = torch.empty(n, dim), torch.empty(m, dim), torch.empty(m, dim, p)
        indices, segments = torch.empty(n, k, dtype=torch.int64), torch.empty(n, dtype=torch.int64)
        scale, bias, weights = (torch.empty(size) for size in ((), m, (n, k)))
    search_centers.search_centers(values, centers, scale, k, True, precision)
    search_subspaces.search_subspaces(values, centers, bases, bias, k, True, precision)
    search_subspaces.search_subspaces(values, centers, bases, None, k, False, precision)
    inputs = values, indices, centers, bases, weights, segments
    sums = pool_moments.pool_moments(*inputs, 8, precision)
    pool_moments.pool_moments_backward(list(sums), *inputs, True, True, precision)
    project.project(values, indices, centers, bases, precision)


def launch_sift(device: str = "meta") -> None:
    with torch.device(device):
        images, taps, window = torch.empty(2, 375, 500), torch.empty(23), torch.empty(4)
        out = torch.empty(2, 85, 116, 128)
    cells = dense_sift.filter_maps(dense_sift.vote(images), taps, 4)
    dense_sift.describe(cells, window, 1, 3, 6.8, True, out)


def _compile(kernel: Any, arguments: tuple[Any, ...], constants: dict[str, Any], chip: int) -> Any:
    """Compile as a launch would: aligned pointers and multiples of 16 are marked as such."""
    options = {name: constants[name] for name in ("num_warps", "num_stages")}
    constexprs = {name: value for name, value in constants.items() if name not in options}
    signature, attrs = {}, {}
    for i, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=False)):
        if isinstance(value, torch.Tensor):
            signature[parameter.name], aligned = _POINTERS[value.dtype], True
        else:
            signature[parameter.name] = "i32" if isinstance(value, int) else "fp32"
            aligned = isinstance(value, int) and value % 16 == 0 and not parameter.do_not_specialize
        if aligned:
            attrs[(i,)] = [["tt.divisibility", 16]]
    signature |= dict.fromkeys(constexprs, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, constexprs, attrs)
    return triton.compile(source, target=GPUTarget("cuda", chip, 32), options=options)


def _resources(compiled: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        (cubin := Path(folder, "kernel.cubin")).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    used = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    ptx = compiled.asm["ptx"]
    return {
        "registers": int(used["REG"]),
        "spilled bytes": int(used["STACK"]),
        "shared bytes": compiled.metadata.shared,
        "tensor cores": "wgmma" if "wgmma" in ptx else "mma" if "mma.sync" in ptx else "none",
    }


def compile_all(chip: int, cases: Iterable[tuple[tuple[int, int, int], str]]) -> Iterator[Row]:
    with recording(chip) as record:
        launch_sift()
        for shape, precision in cases:
            launch_lasc(shape, precision)
    distinct = {(launch[0].__name__, str(launch[2])): launch for launch in record.launches}
    for (name, _), (kernel, arguments, constants) in distinct.items():
        yield {
            "kernel": name.removesuffix("_kernel") + " (residual)" * constants.get("RESIDUAL", False),
            "chip": f"sm_{chip}",
            "D": constants.get("D", ""),
            "products": constants.get("MODE", ""),
            **_resources(_compile(kernel, arguments, constants, chip)),
            "shared limit": SHARED_MEMORY[chip],
        }


def run(setup: Setup) -> Iterator[Row]:
    for chip in SHARED_MEMORY:
        yield from compile_all(chip, itertools.product((SIFT_SHAPE, DEEP_SHAPE), PRECISIONS))
