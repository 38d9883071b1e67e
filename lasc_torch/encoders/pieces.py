"""Working through a batch in pieces of bounded size.

A run is as many whole bags as one piece holds. A bag that no piece holds is a run by itself, of several
pieces. With at most 100 rows to a piece:

    bags     30  50  40  250  10
    runs     30+50 | 40 | 250          | 10
    pieces   80    | 40 | 100, 100, 50 | 10
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from lasc_torch.backends.budget import Extent
from lasc_torch.bags import Bags, split_bag
from lasc_torch.encoders.inputs import Batch, Tokens

Piece = Tokens | Bags

# Below this, it is not the rows that fill the memory.
_FEWEST_ROWS = 64


def bag_lengths(batch: Batch) -> list[int]:
    if isinstance(batch, Tokens):
        n_bags, length = batch.values.shape[:2]
        return [length] * n_bags
    return batch.lengths if isinstance(batch, Bags) else [len(bag.values) for bag in batch]


def each_piece(batch: Batch, limit: Extent) -> Iterator[Piece]:
    """All the pieces of a batch, in order."""
    lengths = bag_lengths(batch)
    start = 0
    while start < len(lengths):
        run = _run_from(start, lengths, limit)
        yield from _pieces_of(batch, run, limit.rows)
        start = run.stop


def encode_runs(batch: Batch, limit: Extent, encode: Callable[[Sequence[Piece]], Tensor]) -> Tensor:
    """Join what `encode` makes of each run's pieces. When memory runs out, go on with half the size."""
    lengths = bag_lengths(batch)
    joined = None
    start = 0
    while True:
        run = _run_from(start, lengths, limit)
        try:
            result = encode(_pieces_of(batch, run, limit.rows))
        except torch.OutOfMemoryError:
            failed = Extent(min(limit.rows, sum(lengths[run])), run.stop - start)
            if failed.bags == 1 and failed.rows <= _FEWEST_ROWS:
                raise
            limit = _halved(failed, limit)
            continue
        if len(result) == len(lengths):
            return result
        if joined is None:
            joined = result.new_empty(len(lengths), *result.shape[1:])
        joined[run] = result
        if run.stop == len(lengths):
            return joined
        start = run.stop


def _halved(failed: Extent, limit: Extent) -> Extent:
    rows = max(_FEWEST_ROWS, (failed.rows + 1) // 2)
    # One long bag that did not fit says nothing about how many short ones will.
    bags = limit.bags if failed.bags == 1 else (failed.bags + 1) // 2
    return Extent(rows, bags)


def _run_from(start: int, lengths: list[int], limit: Extent) -> slice:
    latest_stop = min(len(lengths), start + limit.bags)
    stop = start + 1
    n_rows = lengths[start]
    while stop < latest_stop and n_rows + lengths[stop] <= limit.rows:
        n_rows += lengths[stop]
        stop += 1
    return slice(start, stop)


def _pieces_of(batch: Batch, run: slice, most_rows: int) -> Sequence[Piece]:
    if isinstance(batch, Tokens):
        n_bags, length = batch.values.shape[:2]
        if run == slice(0, n_bags) and length <= most_rows:
            # Even a slice of everything would cost a copy in the backward pass.
            return [batch]
        starts = range(0, max(1, length), most_rows)
        return [batch.part(run, slice(start, start + most_rows)) for start in starts]
    if isinstance(batch, Bags):
        bags = batch if run == slice(0, len(batch)) else batch[run]
    else:
        bags = Bags.cat(batch[run])
    return [bags] if len(bags.values) <= most_rows else split_bag(bags, most_rows)
