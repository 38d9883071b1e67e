"""The tiles that a matrix product may take on each chip.

Hopper has one for each product, from the times of prototypes on an H100. Other chips have two, between
which the autotuner chooses. `python -m benchmarks kernels` holds all of them to three rules:

- No products are repeated. A warp multiplies 16 rows, so a tile has 16 rows for each of its warps.
- No registers spill at the default sizes, which is what limits a tile's depth.
- Nothing overwrites the inputs of a product that is still in flight, as Hopper's assembler does with two
  stages of TF32.
"""

from functools import cache
from typing import Literal, NamedTuple

INTERPRETER = 0
"""In place of a chip, which is a compute capability such as 86."""

MOST_TILES = 2
MOST_DEPTH = 128
_HOPPER = 90
_FIRST_WITH_TF32 = 80
# Elsewhere TF32 is at most twice as fast as float32, so three products of it are unlikely to win.
_WITH_FAST_TF32 = (80, 100, 103)
# Elsewhere both of a product's inputs lie in registers.
_MULTIPLYING_FROM_SHARED_MEMORY = (90, 100, 103)

Product = Literal["search", "pairs", "other"]
"""Descriptors against all entries; against their own subspace; or any other."""

_ON_HOPPER = {
    ("search", "tf32x3"): (64, 32),
    ("search", "tf32"): (64, 128),
    ("search", "bfloat16"): (64, 128),
    ("pairs", "tf32x3"): (64, 32),
    ("pairs", "tf32"): (32, 64),
    ("pairs", "bfloat16"): (32, 128),
}


class Tile(NamedTuple):
    """One step of a product: `(rows, depth)` times `(depth, columns)`.

    Attributes:
        mode: `"ieee"` is plain float32, and `"tf32x3"` is as exact, from three TF32 products.
            `"tf32"` and `"bfloat16"` round the inputs.
        registers: With no cap the assembler may aim lower than the most there are, and spill to get there.
    """

    rows: int
    depth: int
    warps: int
    mode: str
    stages: int = 2
    registers: int | None = 255

    def as_constants(self) -> dict[str, int | str]:
        return {"TILE_ROWS": self.rows, "TILE_DEPTH": self.depth, "MODE": self.mode}


def padded(size: int, least: int = 16) -> int:
    """The next power of two. Triton multiplies nothing narrower than 16."""
    return max(least, 1 << (size - 1).bit_length())


def mode_for(chip: int, precision: str) -> str:
    """How the tensor cores multiply at `precision`. The interpreter has no bfloat16, and rounds by hand."""
    if chip != INTERPRETER and chip < _FIRST_WITH_TF32:
        return "ieee"
    if precision in ("bfloat16", "int8"):
        return "emulated bfloat16" if chip == INTERPRETER else "bfloat16"
    return "tf32x3" if precision == "float32" else precision


def most_centers(chip: int, precision: str) -> int:
    """The columns of a search's tile. Three products gain from a wider one, as it splits y less often."""
    return 128 if (chip, mode_for(chip, precision)) == (_HOPPER, "tf32x3") else 64


@cache
def tiles_for(chip: int, precision: str, product: Product, dim: int, columns: int) -> tuple[Tile, ...]:
    """The candidates that are at least as exact as `precision`. Untuned, the first is taken."""
    mode = mode_for(chip, precision)
    if chip == INTERPRETER:
        return (Tile(rows=64, depth=min(64, padded(dim)), warps=4, mode=mode),)
    plain = Tile(rows=64, depth=16, warps=8, mode="ieee")
    if mode == "ieee":
        return (plain,)

    depth = 32 if columns <= 64 and chip in _MULTIPLYING_FROM_SHARED_MEMORY else 16
    if mode != "tf32x3":
        depth *= 2
    if chip == _HOPPER:
        rows, depth = _ON_HOPPER.get((product, mode), (64, depth))
        rows = rows if columns >= 64 else 64
        # A last step that is mostly padding costs as much as a full one.
        depth = min(depth, padded(dim) if dim <= MOST_DEPTH else 64 if dim % 64 == 0 else 32)
        return (Tile(rows, depth, warps=4, mode=mode, stages=1, registers=None),)
    depth = min(depth, padded(dim))
    short = Tile(rows=64, depth=depth, warps=4, mode=mode)
    tall = Tile(rows=128, depth=depth, warps=8, mode=mode)
    if mode != "tf32x3" or chip in _WITH_FAST_TF32:
        return (short, tall)
    return (plain, short)
