"""Pairs of a descriptor and a group, sorted by group into tiles, so that batched products serve them all.

Each group is padded to whole tiles. That takes at most `pairs // TILE + groups` tiles, whatever the
groups' sizes are, so their number is known beforehand. With tiles of 2, five descriptors and two groups:

    descriptor    0 1 2 3 4
    its group     1 0 1 1 0

    tile          0     1     2     3
    its group     0     1     1     0 (spare)
    descriptors   1 4   0 2   3 -   - -
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 64
_N_RUNS = 6


class Tiles:
    """The layout above, cut into a few equal runs of tiles, of which a runtime holds one at a time.

    Args:
        groups: The groups of each descriptor, `(N, k)`.
        n_groups: How many groups there are.

    Attributes:
        groups: For each run, the group of each of its tiles, `(tiles,)`.
    """

    def __init__(self, groups: Tensor, n_groups: int) -> None:
        self._pairs_shape = groups.shape
        self._n_groups = n_groups
        n_pairs = groups.numel()
        # At least 2, as `torch.export` takes a size of 1 for a constant.
        run_length = (n_pairs // TILE + n_groups) // _N_RUNS + 2
        n_tiles = _N_RUNS * run_length
        numbers = torch.arange(n_pairs, device=groups.device)

        sorted_groups, order = groups.flatten().sort()
        sizes = groups.new_zeros(n_groups).scatter_add(0, sorted_groups, torch.ones_like(numbers))
        padding = (TILE - sizes % TILE) % TILE
        padding_before = padding.cumsum(0) - padding
        sorted_slots = numbers + padding_before.index_select(0, sorted_groups)

        self._slot_of_pair = torch.zeros_like(numbers).scatter(0, order, sorted_slots)
        group_of_tile = groups.new_zeros(n_tiles).scatter(0, sorted_slots // TILE, sorted_groups)
        # Padding points just past the last pair, where `rows` and `amounts` put zeros.
        pair_of_slot = (groups.new_zeros(n_tiles * TILE) + n_pairs).scatter(0, sorted_slots, order)

        # Gathers, because `torch.export` cannot prove that a view of these sizes suits every batch.
        runs = [torch.arange(run_length, device=groups.device) + run * run_length for run in range(_N_RUNS)]
        within_tile = torch.arange(TILE, device=groups.device)
        self.groups = [group_of_tile[tiles] for tiles in runs]
        self._pairs = [pair_of_slot[tiles[:, None] * TILE + within_tile] for tiles in runs]

    def rows(self, values: Tensor) -> Iterator[Tensor]:
        """From a row for each descriptor, `(N, F)`, to `(tiles, TILE, F)` for each run."""
        padded = F.pad(values, (0, 0, 0, 1))
        return (F.embedding(pairs // self._pairs_shape[1], padded) for pairs in self._pairs)

    def amounts(self, amounts: Tensor) -> list[Tensor]:
        """From a number for each pair, `(N, k)`, to `(tiles, 1, TILE)` for each run."""
        padded = F.pad(amounts.flatten(), (0, 1))
        return [padded[pairs][:, None] for pairs in self._pairs]

    def by_pair(self, runs: list[Tensor]) -> Tensor:
        """From `(tiles, TILE, F)` for each run back to `(N, k, F)`."""
        slots = self._slot_of_pair.view(self._pairs_shape)
        return torch.cat(runs)[slots // TILE, slots % TILE]

    def sum_by_group(self, runs: list[Tensor]) -> Tensor:
        """From each tile's sum, `(tiles, 1, F)` for each run, to each group's, `(groups, F)`."""
        sums = torch.cat(runs).squeeze(1)
        targets = torch.cat(self.groups)[:, None].expand_as(sums)
        return sums.new_zeros(self._n_groups, sums.shape[1]).scatter_add(0, targets, sums)
