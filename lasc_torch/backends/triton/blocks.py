"""Pieces that several kernels share. Matrices are row-major and contiguous, and offsets 64-bit."""

import triton
import triton.language as tl


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    if MODE == "bfloat16":
        total = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), total)
    elif MODE == "rounded":
        # The interpreter cannot multiply bfloat16, so it rounds the inputs and multiplies float32.
        total = tl.dot(_round_to_bfloat16(a), _round_to_bfloat16(b), total, input_precision="ieee")
    else:
        total = tl.dot(a, b, total, input_precision=MODE)
    return total


@triton.jit
def _round_to_bfloat16(x: tl.tensor) -> tl.tensor:
    return ((x.to(tl.int32, bitcast=True) + 0x8000) >> 16 << 16).to(tl.float32, bitcast=True)


@triton.jit
def load_rows(
    matrix: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    inside = live[:, None] & (columns < WIDTH)[None, :]
    return tl.load(matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :], inside, 0.0)


@triton.jit
def store_rows(
    matrix: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    tile: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    inside = live[:, None] & (columns < WIDTH)[None, :]
    tl.store(matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :], tile, inside)


@triton.jit
def load_centered(
    values: tl.tensor, rows: tl.tensor, live: tl.tensor, center: tl.tensor, dims: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """`values[rows, dims] - center[dims]`. Rows that are not `live` hold finite numbers."""
    return load_rows(values, rows, live, dims, D) - tl.load(center + dims, dims < D, 0.0)[None, :]


@triton.jit
def coordinates(
    values: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    center: tl.tensor,
    directions: tl.tensor,
    D: tl.constexpr,
    P: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_P: tl.constexpr,
    MODE: tl.constexpr,
) -> tl.tensor:
    """`(values[rows] - center) @ directions^T`, for directions `(P, D)`."""
    axes = tl.arange(0, BLOCK_P)
    z = tl.zeros((rows.shape[0], BLOCK_P), tl.float32)
    for start in range(0, D, BLOCK_D):
        dims = start + tl.arange(0, BLOCK_D)
        basis = load_rows(directions, axes, axes < P, dims, D)
        z = dot(load_centered(values, rows, live, center, dims, D), tl.trans(basis), z, MODE)
    return z


@triton.jit
def no_winners(ROWS: tl.constexpr, K: tl.constexpr, BLOCK_K: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A running top K, in no order. A NaN row never changes it, and so keeps valid indices."""
    slots = tl.zeros((ROWS, BLOCK_K), tl.int32) + tl.arange(0, BLOCK_K)[None, :]
    return tl.where(slots < K, float("-inf"), float("inf")), slots


@triton.jit
def offer(
    best: tl.tensor, winners: tl.tensor, score: tl.tensor, index: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Let each row's `score` take the place of the worst of its running top K, if it is better."""
    worst, slot = tl.min(best, 1, return_indices=True)
    taken = (tl.arange(0, best.shape[1])[None, :] == slot[:, None]) & (score > worst)[:, None]
    return tl.where(taken, score[:, None], best), tl.where(taken, index[:, None], winners)


@triton.jit
def ranks(best: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """Each slot's place, best first. Spare slots get K or more."""
    slots = tl.arange(0, best.shape[1])[None, :]
    place = tl.zeros(best.shape, tl.int32)
    for other in range(K):
        rival = tl.max(tl.where(slots == other, best, float("-inf")), 1)[:, None]
        place += ((rival > best) | ((rival == best) & (other < slots))).to(tl.int32)
    return tl.where(slots < K, place, K)
