"""How much an encoder takes on at once: what stays in a CPU's cache, or what a card has room for."""

from typing import NamedTuple

import torch

from lasc_torch._support import resources

# Work that fits in this many floats never asks the card how much memory is free.
_USUAL_FLOATS = 2**26
_MOST_FLOATS = 2**30
# Smaller pieces stay in the cache, and keep float32 sums short enough to be exact.
_MOST_ROWS_ON_A_CPU = 2**17
_SUMS_ON_A_CPU = 2**22
# The sums exist in several forms at once on their way to a code.
_COPIES_OF_THE_SUMS = 8


class Extent(NamedTuple):
    """The size of a batch, or the most that a piece of it may hold."""

    rows: int
    bags: int


def piece_limit(device: torch.device, batch: Extent, floats_per_row: int, floats_per_bag: int) -> Extent:
    """The most rows and bags to encode at once, given the working memory of a row and the sums of a bag."""
    if device.type == "cpu":
        rows = min(_MOST_ROWS_ON_A_CPU, _USUAL_FLOATS // floats_per_row)
        return Extent(max(1, rows), max(1, _SUMS_ON_A_CPU // floats_per_bag))
    floats_per_bag *= _COPIES_OF_THE_SUMS
    needed = max(batch.rows * floats_per_row, batch.bags * floats_per_bag)
    floats = _USUAL_FLOATS
    if needed > floats and device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
        floats = _affordable_floats(device)
    return Extent(max(1, floats // floats_per_row), max(1, floats // floats_per_bag))


def _affordable_floats(device: torch.device) -> int:
    """Up to half the free memory. It is a power of two, so that the cuts seldom move from run to run."""
    half = resources.free_memory(device) // (2 * torch.float32.itemsize)
    return min(_MOST_FLOATS, 2 ** max(20, half.bit_length() - 1))
