"""The torch searches' common frame: score a tile of descriptors, then keep each one's best."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.ops.backend import tile_rows

_BLOCK = 256
_MOST_POOLING_PASSES = 12


def _best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k largest along axis 1 of `(blocks, M, rows)`. Overwrites `scores`."""
    if not scores.is_cpu or k > _MOST_POOLING_PASSES:
        return scores.topk(k, dim=1)
    # Channels-last max pooling is torch's only vectorised arg-max on a CPU: a pass takes a tenth
    # of the time of `topk`.
    image = scores.unsqueeze(2).permute(0, 3, 1, 2)
    best, where = [], []
    for place in range(k):
        value, index = F.max_pool2d_with_indices(image, (scores.shape[1], 1))
        best.append(value.view(len(scores), 1, -1))
        where.append(index.view(len(scores), 1, -1))
        if place < k - 1:
            scores.scatter_(1, where[-1], -torch.inf)
    return torch.cat(best, 1), torch.cat(where, 1)


def log_sum_exp(scores: Tensor, dim: int) -> Tensor:
    """`logsumexp` without the denormal terms, which are slow on a CPU and change nothing."""
    top = scores.amax(dim, keepdim=True)
    return (scores - top).clamp_(min=-60).exp_().sum(dim).log_() + top.squeeze(dim)


def search_tiles(
    values: Tensor,
    origin: Tensor,
    score: Callable[[Tensor], Tensor],
    n_choices: int,
    k: int,
    with_total: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each row's k best scores, their indices, its log-sum-exp, and `|row - origin|^2`.

    `score` maps `(blocks, D + 1, rows)` to `(blocks, n_choices, rows)`. Its input holds the
    descriptors less `origin`, then a 1, so that one matrix product also adds a bias.
    """
    n, dim = values.shape
    width = max(1, min(_BLOCK, n))
    n_blocks = -(-n // width)
    step = max(2, tile_rows(values, max(n_choices, dim)) // width)
    best = values.new_empty(n_blocks, width, k)
    where = values.new_empty(n_blocks, width, k, dtype=torch.int64)
    totals, norms = values.new_zeros(n_blocks, width), values.new_zeros(n_blocks * width)
    # Rows are padded to whole cache lines.
    buffer = values.new_ones(min(step, n_blocks) * width, dim // 16 * 16 + 16)[:, : dim + 1]
    for start in range(0, n_blocks, step):
        blocks, rows = slice(start, start + step), slice(start * width, (start + step) * width)
        tile = values[rows]
        centered = torch.sub(tile, origin, out=buffer[: len(tile), :dim])
        torch.linalg.vector_norm(centered, dim=1, out=norms[:n][rows])
        scores = score(buffer.unflatten(0, (-1, width))[: n_blocks - start].mT)
        if with_total:
            totals[blocks] = log_sum_exp(scores, 1)
        best[blocks], where[blocks] = (found.mT for found in _best(scores, k))
    return best.flatten(0, 1)[:n], where.flatten(0, 1)[:n], totals.flatten()[:n], norms[:n].square()
