"""What a search keeps in registers for each row: its best K so far, in order, and a log-sum-exp."""

import triton
import triton.language as tl


@triton.jit
def no_winners(ROWS: tl.constexpr, K: tl.constexpr) -> tuple[tl.tuple, tl.tuple]:
    """The scores and indices to start from. A NaN row never changes them, and so keeps valid indices."""
    best, winners = (), ()
    for place in tl.static_range(K):
        best += (tl.full((ROWS,), float("-inf"), tl.float32),)  # type: ignore[assignment]
        winners += (tl.full((ROWS,), place, tl.int32),)  # type: ignore[assignment]
    return best, winners


@triton.jit
def offer(
    best: tl.tuple, winners: tl.tuple, score: tl.tensor, index: tl.tensor, K: tl.constexpr
) -> tuple[tl.tuple, tl.tuple]:
    """Put each row's `score` in its place among the best K. The worse ones move down, and the last drops."""
    new_best, new_winners = (), ()
    for place in tl.static_range(K):
        is_ahead = score > best[place]
        new_best += (tl.where(is_ahead, score, best[place]),)  # type: ignore[assignment]
        new_winners += (tl.where(is_ahead, index, winners[place]),)  # type: ignore[assignment]
        score = tl.where(is_ahead, best[place], score)
        index = tl.where(is_ahead, winners[place], index)
    return new_best, new_winners


@triton.jit
def add_exponentials(peak: tl.tensor, mass: tl.tensor, scores: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Take a tile of `scores` into each row's log-sum-exp, which is `peak + log(mass)`."""
    higher = tl.maximum(peak, tl.max(scores, 1))
    return higher, mass * tl.exp(peak - higher) + tl.sum(tl.exp(scores - higher[:, None]), 1)
