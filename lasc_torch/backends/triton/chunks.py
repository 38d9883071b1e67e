"""Sharing groups of very unequal lengths among programs, with no atomics and no wait for the host.

Items are sorted by group, and each group is cut into chunks from its own start. Its first chunk, the
head, goes to the program with the group's number. The sorted list is also cut into windows of a
chunk's length. At most one later chunk, a tail, starts in each, and goes to that window's program.
With chunks of 4:

    place      0 1 2 3 | 4 5 6 7 | 8 9 10 11 | 12 13
    window     0       | 1       | 2         | 3
    group      a a b b   b b b b   b b b  c    c  c
    starts     a   b         b         b  c
    program    0   1         4         5  2           after the 3 groups, window w has program 3 + w

Each program writes its sums to the row of a table that has its number, and `add_tails` then adds each
group's tails to its head, in order. So a group's bits depend on no other group, nor on any timing.
"""

import math
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from lasc_torch.backends.grouping import group_by
from lasc_torch.backends.triton.blocks import load_rows
from lasc_torch.backends.triton.launch import launch

_TAILS_AT_ONCE = 16
_COLUMNS_AT_ONCE = 128


class Chunks:
    """The items with each of `n_groups` keys, in chunks of `length`.

    Attributes:
        arguments: What a kernel passes to `find_chunk`: keys, order, bounds and the number of groups.
        n_programs: One for each group and each window.
    """

    def __init__(self, keys: Tensor, n_groups: int, length: int = 256) -> None:
        if keys.numel() >= 2**31:
            raise torch.OutOfMemoryError(f"the kernels take under 2^31 items at once, not {keys.numel():,}")
        self.keys = keys.contiguous()
        self.n_groups = n_groups
        self.length = length
        self.n_windows = triton.cdiv(keys.numel(), length)
        self.n_programs = n_groups + self.n_windows
        self.arguments = (self.keys, *group_by(self.keys, n_groups), n_groups)

    @classmethod
    def by_segment(cls, segments: Tensor, n_segments: int, indices: Tensor, n_entries: int) -> Self:
        """Pairs `(N, k)`, with a group for each segment and entry."""
        return cls(indices.add(segments[:, None], alpha=n_entries), n_segments * n_entries)

    def add_tails(self, table: Tensor) -> Tensor:
        """From a row of sums for each program to one for each group, in place."""
        width = math.prod(table.shape[1:])
        launch(
            add_tails_kernel,
            (self.n_windows * triton.cdiv(width, _COLUMNS_AT_ONCE),),
            table,
            *self.arguments,
            WIDTH=width,
            CHUNK=self.length,
            TAILS=_TAILS_AT_ONCE,
            COLUMNS=_COLUMNS_AT_ONCE,
        )
        return table[: self.n_groups]


@triton.jit
def find_chunk(
    program: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    CHUNK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A program's group, and where its chunk starts and stops in `order`. A chunk may be empty."""
    is_tail = program >= n_groups
    window_start = (program - n_groups) * CHUNK
    # A tail's group began a whole chunk earlier, so the window's first item belongs to it.
    first_item = tl.load(order + window_start, is_tail, 0)
    group = tl.where(is_tail, tl.load(keys + first_item, is_tail, 0), program)
    group_start = tl.load(bounds + group)
    start = tl.where(is_tail, window_start + group_start % CHUNK, group_start)
    stop = tl.minimum(start + CHUNK, tl.load(bounds + group + 1))
    is_the_head_again = is_tail & (start == group_start)
    return group, start, tl.where(is_the_head_again, start, stop)


@triton.jit
def load_items(
    order: tl.tensor, start: tl.tensor, stop: tl.tensor, COUNT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The next `COUNT` items of a chunk, and which of them are live. A GPU divides 32 bits far faster."""
    live = tl.arange(0, COUNT) < (stop - start).to(tl.int32)
    return tl.load(order + start + tl.arange(0, COUNT), live, 0).to(tl.int32), live


@triton.jit(do_not_specialize=["n_groups"])
def add_tails_kernel(
    table: tl.tensor,
    keys: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    n_groups: tl.tensor,
    WIDTH: tl.constexpr,
    CHUNK: tl.constexpr,
    TAILS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    n_bands = (WIDTH + COLUMNS - 1) // COLUMNS
    tail = n_groups + tl.program_id(0).to(tl.int64) // n_bands
    columns = tl.program_id(0) % n_bands * COLUMNS + tl.arange(0, COLUMNS)
    group, start, stop = find_chunk(tail, keys, order, bounds, n_groups, CHUNK)
    is_first_tail = (start == tl.load(bounds + group) + CHUNK) & (start < stop)
    if is_first_tail:
        past_the_last = tail + tl.cdiv(tl.load(bounds + group + 1) - start, CHUNK)
        head = table + group * WIDTH + columns
        total = tl.load(head, columns < WIDTH)
        while tail < past_the_last:
            tails = tail + tl.arange(0, TAILS)
            total += tl.sum(load_rows(table, tails, tails < past_the_last, columns, WIDTH), 0)
            tail += TAILS
        tl.store(head, total, columns < WIDTH)
