"""Pairs of a descriptor and a group, sorted by group into tiles, so that one batched product serves all.

Each group is padded to whole tiles. That takes at most `pairs // TILE + groups` tiles, whatever the
groups' sizes are, and there are always that many. With tiles of 2, five descriptors and two groups:

    descriptor    0 1 2 3 4
    its group     1 0 1 1 0

    tile          0     1     2     3
    its group     0     1     1     0 (spare)
    descriptors   1 4   0 2   3 -   - -
"""

import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 64


class Tiles:
    """The layout above.

    Args:
        groups: The groups of each descriptor, `(N, k)`.
        n_groups: How many groups there are.

    Attributes:
        groups: The group of each tile, `(tiles,)`.
    """

    def __init__(self, groups: Tensor, n_groups: int) -> None:
        self._pairs_shape = groups.shape
        self._n_groups = n_groups
        n_pairs = groups.numel()
        n_tiles = n_pairs // TILE + n_groups
        numbers = torch.arange(n_pairs, device=groups.device)

        sorted_groups, order = groups.flatten().sort()
        sizes = groups.new_zeros(n_groups).scatter_add(0, sorted_groups, torch.ones_like(numbers))
        padding = (TILE - sizes % TILE) % TILE
        padding_before = padding.cumsum(0) - padding
        sorted_slots = numbers + padding_before.index_select(0, sorted_groups)

        self.groups = groups.new_zeros(n_tiles).scatter(0, sorted_slots // TILE, sorted_groups)
        self._slot_of_pair = torch.zeros_like(numbers).scatter(0, order, sorted_slots)
        # Padding points just past the last pair, where `rows` and `amounts` put zeros.
        pair_of_slot = (groups.new_zeros(n_tiles * TILE) + n_pairs).scatter(0, sorted_slots, order)
        self._pairs = pair_of_slot.view(n_tiles, TILE)

    def rows(self, values: Tensor) -> Tensor:
        """From a row for each descriptor, `(N, F)`, to `(tiles, TILE, F)`."""
        return F.embedding(self._pairs // self._pairs_shape[1], F.pad(values, (0, 0, 0, 1)))

    def amounts(self, amounts: Tensor) -> Tensor:
        """From a number for each pair, `(N, k)`, to `(tiles, 1, TILE)`."""
        return F.pad(amounts.flatten(), (0, 1))[self._pairs][:, None]

    def by_pair(self, tiled: Tensor) -> Tensor:
        """From `(tiles, TILE, F)` back to `(N, k, F)`."""
        return F.embedding(self._slot_of_pair.view(self._pairs_shape), tiled.flatten(0, 1))

    def sum_by_group(self, sums: Tensor) -> Tensor:
        """From each tile's sum, `(tiles, 1, F)`, to each group's, `(groups, F)`."""
        sums = sums.squeeze(1)
        targets = self.groups[:, None].expand_as(sums)
        return sums.new_zeros(self._n_groups, sums.shape[1]).scatter_add(0, targets, sums)
