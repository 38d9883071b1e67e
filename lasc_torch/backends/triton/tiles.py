"""The tiles that a matrix product may take on each chip. The autotuner chooses among them.

They are pruned ahead of time, and `python -m benchmarks kernels` holds them to two rules:

- No products are repeated. A warp multiplies 16 rows, so a tile has 16 rows for each of its warps.
- No registers spill at the default sizes, which is what limits a tile's depth.
"""

from typing import NamedTuple

INTERPRETER = 0
"""In place of a chip, which is a compute capability such as 86."""

MOST_TILES = 2
_FIRST_WITH_TF32 = 80
# Elsewhere TF32 is at most twice as fast as float32, so three products of it are unlikely to win.
_WITH_FAST_TF32 = (80, 90, 100, 103)
# Elsewhere both of a product's inputs lie in registers.
_MULTIPLYING_FROM_SHARED_MEMORY = (90, 100, 103)


class Tile(NamedTuple):
    """One step of a product: `(rows, depth)` times `(depth, columns)`.

    Attributes:
        mode: `"ieee"` is plain float32, and `"tf32x3"` is as exact, from three TF32 products.
            `"tf32"` and `"bfloat16"` round the inputs.
    """

    rows: int
    depth: int
    warps: int
    mode: str

    def as_constants(self) -> dict[str, int | str]:
        return {"TILE_ROWS": self.rows, "TILE_DEPTH": self.depth, "MODE": self.mode}


def padded(size: int, least: int = 16) -> int:
    """The next power of two. Triton multiplies nothing narrower than 16."""
    return max(least, 1 << (size - 1).bit_length())


def tiles_for(chip: int, precision: str, columns: int) -> tuple[Tile, ...]:
    """The candidates that are at least as exact as `precision`. Untuned, the first is taken."""
    precision = "bfloat16" if precision == "int8" else precision
    if chip == INTERPRETER:
        mode = "ieee" if precision == "float32" else f"emulated {precision}"
        return (Tile(rows=64, depth=64, warps=4, mode=mode),)

    plain = Tile(rows=64, depth=16, warps=8, mode="ieee")
    if chip < _FIRST_WITH_TF32:
        return (plain,)

    mode = "tf32x3" if precision == "float32" else precision
    depth = 32 if columns <= 64 and chip in _MULTIPLYING_FROM_SHARED_MEMORY else 16
    if mode != "tf32x3":
        depth *= 2
    short = Tile(rows=64, depth=depth, warps=4, mode=mode)
    tall = Tile(rows=128, depth=depth, warps=8, mode=mode)
    if mode != "tf32x3" or chip in _WITH_FAST_TF32:
        return (short, tall)
    return (plain, short)
