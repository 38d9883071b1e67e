"""The largest dot products of queries with float16 codes, a tile at a time, on the queries' device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.backends.devices import row_products, tile_rows

_GROUP = 64
_MOST_QUERIES = 1024
_MOST_SCORES = 2**26


class Matches(NamedTuple):
    """Each query's matches, best first. Both are `(queries, k)`."""

    scores: Tensor
    slots: Tensor


def best_of(candidates: Sequence[Matches], k: int) -> Matches:
    """Merge several searches for the same queries, and keep the best `k`, or all if there are fewer."""
    scores = torch.cat([each.scores for each in candidates], 1)
    slots = torch.cat([each.slots for each in candidates], 1)
    scores, places = scores.topk(min(k, scores.shape[1]))
    return Matches(scores, slots.gather(1, places))


def exact_search(
    queries: Tensor, blocks: Sequence[Tensor], k: int, vacant: NDArray[np.int64], first_slot: int = 0
) -> Matches:
    """Compare every query with every code, in float32.

    Args:
        queries: Float32, `(Q, width)`.
        blocks: The codes, as matrices `(n, width)` that follow one another, on any device.
        k: How many matches to find.
        vacant: The slots to pass over, rising. They score minus infinity.
        first_slot: The slots before this one are not searched.

    Example:
        >>> codes = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.5, 0.5]]).half()
        >>> exact_search(torch.tensor([[0.0, 1.0]]), [codes], 1, vacant=np.array([1]))
        Matches(scores=tensor([[0.5000]]), slots=tensor([[2]]))
    """
    least_span = min(_GROUP * k, sum(map(len, blocks)))
    n_queries = max(1, min(_MOST_QUERIES, _MOST_SCORES // least_span))
    results = []
    for some_queries in queries.split(n_queries):
        span = max(least_span, 4 * tile_rows(queries, len(some_queries)))
        candidates = []
        for start, codes in spans(blocks, span, first_slot):
            low, high = vacant.searchsorted([start, start + len(codes)])
            passed_over = torch.from_numpy(vacant[low:high] - start).to(queries.device, non_blocking=True)
            scores = _scores(some_queries, codes).index_fill_(0, passed_over, -torch.inf)
            best = _best_rows(scores, min(k, len(codes)))
            candidates.append(Matches(best.scores, best.slots + start))
        results.append(best_of(candidates, k))
    return Matches(*map(torch.cat, zip(*results, strict=True)))


def spans(blocks: Sequence[Tensor], length: int, first_slot: int = 0) -> Iterator[tuple[int, Tensor]]:
    """The codes from `first_slot` on, up to `length` at a time, each run with the slot of its first."""
    block_start = 0
    for block in blocks:
        for start in range(max(0, first_slot - block_start), len(block), length):
            yield block_start + start, block[start : start + length]
        block_start += len(block)


def _scores(queries: Tensor, codes: Tensor) -> Tensor:
    """The dot products `(n, Q)`, and then rows of minus infinity that fill the last group."""
    n_codes, width = codes.shape
    scores = queries.new_empty(n_codes + -n_codes % _GROUP, len(queries))
    scores[n_codes:].fill_(-torch.inf)
    # Only one tile is ever in float32, and on a CPU it is still in the cache when it is multiplied.
    widened = queries.new_empty(min(n_codes, tile_rows(queries, width)), width)
    for tile, products in zip(codes.split(len(widened)), scores[:n_codes].split(len(widened)), strict=True):
        row_products(widened[: len(tile)].copy_(tile.to(queries.device)), queries, out=products)
    return scores


def _best_rows(scores: Tensor, k: int) -> Matches:
    """The `k` best rows of each column.

    They all lie in the `k` groups of rows whose own best is largest, and a maximum costs far less
    than a selection does.
    """
    group_bests = scores.unflatten(0, (-1, _GROUP)).amax(1).T
    groups = group_bests.topk(min(k, group_bests.shape[1]), sorted=False).indices
    rows = (groups[:, :, None] * _GROUP + torch.arange(_GROUP, device=scores.device)).flatten(1)
    return best_of([Matches(scores.T.gather(1, rows), rows)], k)
