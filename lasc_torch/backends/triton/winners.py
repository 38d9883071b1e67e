"""What a search keeps in registers for each row: its best K so far, and a log-sum-exp.

The best K lie in slots in no order, and are ranked once, at the end. With K = 3 in 4 slots:

    best       5   2   7  inf     a spare slot holds infinity, so it is never the worst
    offer 4    5   4   7  inf     4 takes the place of the worst
    ranks      1   2   0   3
"""

import triton
import triton.language as tl


@triton.jit
def no_winners(ROWS: tl.constexpr, K: tl.constexpr, SLOTS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The scores and indices to start from. A NaN row never changes them, and so keeps valid indices."""
    slots = tl.zeros((ROWS, SLOTS), tl.int32) + tl.arange(0, SLOTS)[None, :]
    return tl.where(slots < K, float("-inf"), float("inf")), slots


@triton.jit
def offer(
    best: tl.tensor, winners: tl.tensor, score: tl.tensor, index: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Let each row's `score` take the place of the worst of its best K, if it is better."""
    worst, worst_slot = tl.min(best, 1, return_indices=True)
    slots = tl.arange(0, best.shape[1])[None, :]
    taken = (slots == worst_slot[:, None]) & (score > worst)[:, None]
    return tl.where(taken, score[:, None], best), tl.where(taken, index[:, None], winners)


@triton.jit
def ranks(best: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """Each slot's place, best first. Spare slots get K."""
    slots = tl.arange(0, best.shape[1])[None, :]
    places = tl.zeros(best.shape, tl.int32)
    for other in range(K):
        rival = tl.max(tl.where(slots == other, best, float("-inf")), 1)[:, None]
        is_ahead = (rival > best) | ((rival == best) & (other < slots))
        places = tl.where(is_ahead, places + 1, places)
    return tl.where(slots < K, places, K)


@triton.jit
def add_exponentials(peak: tl.tensor, mass: tl.tensor, scores: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Take a tile of `scores` into each row's log-sum-exp, which is `peak + log(mass)`."""
    higher = tl.maximum(peak, tl.max(scores, 1))
    return higher, mass * tl.exp(peak - higher) + tl.sum(tl.exp(scores - higher[:, None]), 1)
