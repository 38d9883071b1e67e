"""(Descriptor, subspace) pairs, laid out so that several subspaces make one batched matrix product.

Subspaces are ranked by popularity, so that those in a block need little padding to one length. Take
four descriptors with one subspace each, `indices = [[1], [0], [1], [1]]`, in one block:

    subspaces  0, 1           by rank, the least popular first
    order      1, 0, 2, 3     the pairs, sorted by the rank of their subspace
    rows       1, -, -,       the padded layout: for each slot, the descriptor to read;
               0, 2, 3        padding reads row 0, and what comes of it is never used
    places     0, 3, 4, 5     the slot of each pair of `order`
    slots      3, 0, 4, 5     the slot of each pair of `indices`
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import group_by


class Block(NamedTuple):
    """A few subspaces of like popularity, with their descriptors."""

    ranks: slice
    """Its subspaces, as places in `Pairs.subspaces`."""
    pairs: slice
    """Its pairs, as places in `Pairs.order`."""
    slots: slice
    """Its part of the padded layout."""
    centered: Tensor
    """`y - mu`, `(subspaces, length, D)`, in a buffer that the next block reuses."""
    bases: Tensor
    """`(subspaces, D, p)`."""


def _blocks_of_ranks(sizes: list[int], most_slots: int) -> Iterator[slice]:
    """Cut the rising `sizes` into runs that fill at most `most_slots`, once they are padded."""
    start = 0
    while start < len(sizes):
        # In twos, as threads share out a batched product by whole matrices.
        stop = min(start + 2, len(sizes))
        while stop + 2 <= len(sizes) and (stop + 2 - start) * sizes[stop + 1] <= most_slots:
            stop += 2
        yield slice(start, stop)
        start = stop


class Pairs:
    """With `segments`, a subspace's pairs are ordered by those, and `bounds` marks each run."""

    def __init__(
        self,
        values: Tensor,
        indices: Tensor,
        n_subspaces: int,
        segments: Tensor | None = None,
        n_segments: int = 1,
    ) -> None:
        self.values = values
        counts, self.subspaces = indices.flatten().bincount(minlength=n_subspaces).sort(stable=True)
        self.ranks = self.subspaces.argsort()
        keys = self.ranks.take(indices) * n_segments
        if segments is not None:
            keys += segments[:, None]
        self.order, self.bounds = group_by(keys, n_subspaces * n_segments)

        sizes = counts.tolist()
        self._blocks = list(_blocks_of_ranks(sizes, tile_rows(values, values.shape[1])))
        padded_sizes = [sizes[block.stop - 1] for block in self._blocks for _ in sizes[block]]
        self._first_pairs = [0, *accumulate(sizes)]
        self._first_slots = [0, *accumulate(padded_sizes)]

        n_pairs = len(self.order)
        shifts = counts.new_tensor(self._first_slots[:-1]) - counts.new_tensor(self._first_pairs[:-1])
        self.places = torch.arange(n_pairs, device=values.device)
        self.places += shifts.repeat_interleave(counts, output_size=n_pairs)
        self.rows = self.order.new_zeros(self._first_slots[-1])
        self.rows.scatter_(0, self.places, self.order // indices.shape[1])

    @cached_property
    def slots(self) -> Tensor:
        """Each pair's place in the padded layout."""
        return torch.empty_like(self.order).scatter_(0, self.order, self.places)

    def padded(self, amounts: Tensor) -> Tensor:
        """From `(N, k, ...)` to the padded layout, with zeros for padding."""
        flat = amounts.flatten(0, 1)
        return flat.new_zeros(len(self.rows), *flat.shape[1:]).index_copy_(0, self.slots, flat)

    def blocks(self, centers: Tensor, bases: Tensor) -> Iterator[Block]:
        spans = [slice(self._first_slots[b.start], self._first_slots[b.stop]) for b in self._blocks]
        longest = max(slots.stop - slots.start for slots in spans)
        buffer = self.values.new_empty(longest, self.values.shape[1])
        for ranks, slots in zip(self._blocks, spans, strict=True):
            subspaces = self.subspaces[ranks]
            rows = self.rows[slots]
            gathered = torch.index_select(self.values, 0, rows, out=buffer[: len(rows)])
            centered = gathered.unflatten(0, (len(subspaces), -1)).sub_(centers[subspaces, None])
            pairs = slice(self._first_pairs[ranks.start], self._first_pairs[ranks.stop])
            yield Block(ranks, pairs, slots, centered, bases.index_select(0, subspaces))
