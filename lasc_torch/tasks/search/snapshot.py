"""An index's rows as they were at one moment, which any number of threads can search while it changes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.resources import free_memory
from lasc_torch.tasks.search.approximate import ClusterCache
from lasc_torch.tasks.search.catalog import Catalog, Entry
from lasc_torch.tasks.search.exact import Matches, best_of, exact_search
from lasc_torch.tasks.search.identity import is_within, size_in
from lasc_torch.tasks.search.store import Records

_CODES_AT_A_TIME = 2**12


class Snapshot:
    """The rows that `catalog` has now. Its later changes leave their slots' entries as they are.

    Attributes:
        used: The slot of each row, rising.
    """

    def __init__(self, catalog: Catalog, blocks: Sequence[Records], clusters: ClusterCache) -> None:
        self.used = catalog.used_slots()
        self._catalog = catalog
        self._records = list(blocks)
        self._blocks = [block.codes for block in blocks]
        self._starts = np.cumsum([0, *map(len, self._blocks)])
        self._clusters = clusters
        self._n_slots = catalog.n_slots
        self._vacant = np.delete(np.arange(self._n_slots), self.used)
        self._copies: dict[torch.device, list[Tensor]] = {}

    def __len__(self) -> int:
        return len(self.used)

    @cached_property
    def names(self) -> list[str]:
        """The name of each row."""
        return [self._catalog.names[slot] for slot in self.used.tolist()]

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each key."""
        return {self._catalog.keys[slot]: row for row, slot in enumerate(self.used.tolist())}

    def entry(self, row: int) -> Entry:
        """That of a row."""
        return self._catalog.entry(self.used[row])

    def entries(self) -> list[Entry]:
        """That of each row."""
        return list(map(self._catalog.entry, self.used.tolist()))

    def entries_like(self, others: Sequence[Entry]) -> dict[int, Entry]:
        """By row, those with the key of one of `others` or with its size, as a copy of it has."""
        keys, stamps = self._catalog.keys, self._catalog.stamps
        wanted, sizes = {each.key for each in others}, {size_in(each.stamp) for each in others} - {""}
        return {
            row: self._catalog.entry(slot)
            for row, slot in enumerate(self.used.tolist())
            if keys[slot] in wanted or (sizes and size_in(stamps[slot]) in sizes)
        }

    def keys_within(self, real_path: str, path: str) -> list[str]:
        """The keys of the images that are `real_path` or lie below it, or whose names do so for `path`."""
        keys, names = self._catalog.keys, self._catalog.names
        return [
            keys[slot]
            for slot in self.used.tolist()
            if is_within(keys[slot], real_path) or is_within(names[slot], path)
        ]

    def take(self, kind: str, rows: NDArray[np.int64], columns: slice = slice(None)) -> Tensor:
        """The `"codes"` or the `"details"` of these rows, in their order."""
        slots = self.used[rows]
        numbers = self._starts.searchsorted(slots, "right") - 1
        first = getattr(self._records[0], kind).numpy()[:, columns]
        taken = np.empty((len(slots), first.shape[1]), first.dtype)
        for number in np.unique(numbers):
            block = getattr(self._records[number], kind).numpy()[:, columns]
            taken[numbers == number] = block[slots[numbers == number] - self._starts[number]]
        return torch.from_numpy(taken)

    def records(self, rows: NDArray[np.int64]) -> Records:
        """Both, for these rows."""
        return Records(self.take("codes", rows), self.take("details", rows))

    def spans(self) -> list[NDArray[np.int64]]:
        """All rows, as many at a time as memory holds with ease."""
        return in_parts(np.arange(len(self)), _CODES_AT_A_TIME)

    @cached_property
    def codes(self) -> NDArray[np.float16]:
        """The code of each row, read-only. A saved index with no vacant slot gives its mapped file."""
        filled = [block for block in self._blocks if len(block)]
        is_whole = len(filled) == 1 and not len(self._vacant)
        codes = (filled[0] if is_whole else self.take("codes", np.arange(len(self)))).numpy()
        codes.flags.writeable = False
        return codes

    def search(self, queries: Tensor, k: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        """Find the largest dot products, on the queries' device.

        Args:
            queries: Float32, `(Q, width)`.
            k: How many to find, at most `len(self)`.
            probes: Visit only this many clusters for each query. By default the search is exact.

        Returns:
            The scores and the rows, best first, both `(Q, k)`.
        """
        if probes is None:
            matches = exact_search(queries, self._blocks_near(queries.device), k, self._vacant)
        else:
            matches = self._approximate_search(queries, k, probes)
        vacant = torch.from_numpy(self._vacant).to(queries.device, non_blocking=True)
        return matches.scores, matches.slots - torch.searchsorted(vacant, matches.slots)

    def _blocks_near(self, device: torch.device) -> list[Tensor]:
        """The codes on `device` if they fit there with ease, so that they are sent to a GPU only once."""
        if device not in self._copies:
            fits = sum(block.nbytes for block in self._blocks) < free_memory(device) / 2
            self._copies[device] = [block.to(device) if fits else block for block in self._blocks]
        return self._copies[device]

    def _approximate_search(self, queries: Tensor, k: int, probes: int) -> Matches:
        clusters = self._clusters.covering(self._blocks)
        found = [clusters.search(queries, k, probes, self._vacant)]
        is_short = (found[0].slots < 0).any(1)
        if clusters.n_slots < self._n_slots:
            found.append(exact_search(queries, self._blocks, k, self._vacant, first_slot=clusters.n_slots))
        matches = best_of(found, k)
        if is_short.any():
            in_full = exact_search(queries[is_short], self._blocks, k, self._vacant)
            matches.scores[is_short] = in_full.scores
            matches.slots[is_short] = in_full.slots
        return matches


def in_parts(rows: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    """Consecutive parts of `size` rows; the last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]
