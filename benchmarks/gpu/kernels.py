"""Compile every kernel with each tile that is kept for each chip, with no GPU, and report what they need.

A row is the worst of all kernels at the default sizes for dense SIFT. `python -m benchmarks.gpu.kernels 86`
lists one chip's kernels one by one.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from benchmarks.harness.timing import Row, Setup
from lasc_torch.backends.registry import ROUNDINGS
from lasc_torch.backends.triton import BACKEND
from lasc_torch.backends.triton.cases import Sizes, usual_cases
from lasc_torch.backends.triton.launch import Launch, diverted
from lasc_torch.backends.triton.tiles import Tile
from testbed.machine_code import Needs, compile_for, needs_of, variant_of

SHARED_KB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
DEFAULT_SIZES = Sizes(n_entries=256)
DEEP_SIZES = Sizes(dim=2048, n_entries=8, subspace_dim=128)


class Compiled(NamedTuple):
    kernel: str
    tile: Tile | None
    needs: Needs


def launches_of(chip: int, ops: Iterable[str], sizes: Sizes, precision: str) -> list[Launch]:
    """The distinct launches of every variant of `ops`."""
    launches: list[Launch] = []
    with diverted(chip, launches.append):
        for op in ops:
            # The Fisher vector reduces SIFT to 64 dimensions first.
            its_sizes = sizes._replace(dim=64) if op == "pool_posteriors" else sizes
            for case in usual_cases(op, its_sizes, precision):
                BACKEND.entries[op].function(*case.arguments(torch.device("meta")))
    return list({variant_of(launch): launch for launch in launches}.values())


def compile_all(chip: int, launches: Iterable[Launch]) -> Iterator[Compiled]:
    for launch in launches:
        switches = [name.lower() for name, value in launch.constants.items() if value is True]
        name = " ".join([launch.kernel.__name__.removesuffix("_kernel"), *switches])
        for tile in launch.tiles or [None]:
            yield Compiled(name, tile, needs_of(compile_for(chip, launch, tile)))


def _row(chip: int, tile: Tile | None, kernels: list[Needs]) -> Row:
    instructions = sorted({needs.tensor_cores for needs in kernels} - {"none"})
    return {
        "chip": f"sm_{chip}",
        "tile": f"{tile.rows} x {tile.depth}, {tile.warps} warps, {tile.mode}" if tile else "no products",
        "kernels": len(kernels),
        "registers": max(needs.registers for needs in kernels),
        "spilled bytes": max(needs.spilled_bytes for needs in kernels),
        "hazards": sum(needs.hazards for needs in kernels),
        "shared KB": f"{max(needs.shared_bytes for needs in kernels) / 1024:.0f} of {SHARED_KB[chip]}",
        "tensor cores": ", ".join(instructions),
        "instructions over least": max(needs.products for needs in kernels) if instructions else "",
    }


def run(setup: Setup) -> Iterator[Row]:
    for chip in setup.amount(list(SHARED_KB), [90]):
        ops = setup.amount(list(BACKEND.entries), ["search_centers"])
        by_tile = defaultdict(list)
        precisions = ROUNDINGS if chip == 90 else ["float32"]
        launches = {
            variant_of(each): each for at in precisions for each in launches_of(chip, ops, DEFAULT_SIZES, at)
        }
        for compiled in compile_all(chip, launches.values()):
            by_tile[compiled.tile].append(compiled.needs)
        for tile, kernels in by_tile.items():
            yield _row(chip, tile, kernels)


if __name__ == "__main__":
    chip = int(sys.argv[1])
    for compiled in compile_all(chip, launches_of(chip, BACKEND.entries, DEFAULT_SIZES, "float32")):
        print(*compiled, flush=True)
