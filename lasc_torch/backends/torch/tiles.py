"""The searches' common frame: score a tile of descriptors, then keep each one's best."""

from collections.abc import Callable

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows


def _log_sum_exp(scores: Tensor) -> Tensor:
    """`logsumexp` of each row without the denormal terms, which are slow and change nothing."""
    largest = scores.amax(1)
    return (scores - largest[:, None]).clamp_(min=-60).exp_().sum(1).log_() + largest


def best_of_each_row(
    values: Tensor, score: Callable[[Tensor], Tensor], floats_per_row: int, k: int, with_log_total: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's k best scores, their indices, and the log-sum-exp of all its scores or else zero.

    Args:
        score: Maps a tile of `values`, `(n, D)`, to its scores, `(n, M)`.
        floats_per_row: The memory that `score` needs.
    """
    n_rows = len(values)
    best = values.new_empty(n_rows, k)
    indices = values.new_empty(n_rows, k, dtype=torch.int64)
    log_totals = values.new_zeros(n_rows)
    step = tile_rows(values, floats_per_row)
    for start in range(0, n_rows, step):
        tile = slice(start, start + step)
        scores = score(values[tile])
        best[tile], indices[tile] = scores.max(1, keepdim=True) if k == 1 else scores.topk(k)
        if with_log_total:
            log_totals[tile] = _log_sum_exp(scores)
    return best, indices, log_totals
