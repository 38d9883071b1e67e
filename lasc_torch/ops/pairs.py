"""(Descriptor, subspace) pairs, laid out so that several subspaces make one batched matrix product.

Subspaces are taken in order of popularity, so those in a batch need little padding to one length.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.grouping import group_by
from lasc_torch.ops.backend import tile_rows


class Block(NamedTuple):
    ranks: slice
    """Its subspaces, as places in `Pairs.subspaces`."""
    pairs: slice
    """Its pairs, as places in `Pairs.order`."""
    slots: slice
    """Its part of the padded layout."""
    centered: Tensor
    """`y - mu`, `(subspaces, length, D)`, in a buffer that the next block reuses."""
    bases: Tensor


class Pairs:
    def __init__(
        self,
        values: Tensor,
        indices: Tensor,
        n_subspaces: int,
        segments: Tensor | None = None,
        n_segments: int = 1,
    ) -> None:
        """With `segments`, a subspace's pairs are ordered by those, and `bounds` marks each run."""
        self.values = values
        counts, self.subspaces = indices.flatten().bincount(minlength=n_subspaces).sort(stable=True)
        self.ranks = self.subspaces.argsort()
        keys = (self.ranks * n_segments).int().index_select(0, indices.flatten()).view(indices.shape)
        keys = keys if segments is None else keys + segments.int()[:, None]
        self.order, self.bounds = group_by(keys, n_subspaces * n_segments)

        sizes, most = counts.tolist(), tile_rows(values, values.shape[1])
        self._batches: list[slice] = []
        lengths: list[int] = []
        while (low := len(lengths)) < n_subspaces:
            # In twos, as threads share out a batched product by whole matrices.
            high = min(low + 2, n_subspaces)
            while high + 2 <= n_subspaces and (high + 2 - low) * sizes[high + 1] <= most:
                high += 2
            self._batches.append(slice(low, high))
            lengths += [sizes[high - 1]] * (high - low)
        self._starts, self._padded = [0, *accumulate(sizes)], [0, *accumulate(lengths)]

        shifts = counts.new_tensor([a - b for a, b in zip(self._padded, self._starts, strict=True)][:-1])
        self.places = torch.arange(len(self.order), device=values.device)
        self.places += shifts.repeat_interleave(counts, output_size=len(self.order))
        rows = torch.arange(len(values), device=values.device).repeat_interleave(indices.shape[1])
        # Padding reads row 0, and what comes of it is never used.
        self.rows = rows.new_zeros(self._padded[-1]).scatter_(
            0, self.places, rows.index_select(0, self.order)
        )

    @cached_property
    def slots(self) -> Tensor:
        """Each pair's place in the padded layout."""
        return torch.empty_like(self.order).scatter_(0, self.order, self.places)

    def padded(self, amounts: Tensor) -> Tensor:
        """From `(N, k, ...)` to the padded layout, with zeros for padding."""
        flat = amounts.flatten(0, 1)
        return flat.new_zeros(len(self.rows), *flat.shape[1:]).index_copy_(0, self.slots, flat)

    def blocks(self, centers: Tensor, bases: Tensor) -> Iterator[Block]:
        dim, centers = self.values.shape[1], centers[self.subspaces, None]
        spans = [slice(self._padded[ranks.start], self._padded[ranks.stop]) for ranks in self._batches]
        buffer = self.values.new_empty(max(slots.stop - slots.start for slots in spans), dim)
        for ranks, slots in zip(self._batches, spans, strict=True):
            rows = self.rows[slots]
            gathered = torch.index_select(self.values, 0, rows, out=buffer[: len(rows)])
            centered = gathered.unflatten(0, (ranks.stop - ranks.start, -1)).sub_(centers[ranks])
            pairs = slice(self._starts[ranks.start], self._starts[ranks.stop])
            yield Block(ranks, pairs, slots, centered, bases.index_select(0, self.subspaces[ranks]))
