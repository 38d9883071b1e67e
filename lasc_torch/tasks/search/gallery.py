"""The named codes of an index: those mapped from its store, and the changes that are not yet saved."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.resources import free_memory
from lasc_torch.tasks.search.approximate import ClusteredCodes
from lasc_torch.tasks.search.catalog import Catalog, Change
from lasc_torch.tasks.search.exact import Matches, best_of, exact_search, spans
from lasc_torch.tasks.search.store import State, Store

_CODES_AT_A_TIME = 2**14
_MOST_UNCLUSTERED = 0.2
"""The share of the codes that may be newer than the clusters, before those are built again."""


class Gallery:
    """Codes with names, which can be changed, searched and saved. It knows nothing of images.

    Args:
        width: The length of a code.

    Attributes:
        catalog: What each slot holds, the unsaved changes included.
        store: Where it was opened from or last saved to, if anywhere.

    Example:
        >>> gallery = Gallery(2)
        >>> gallery.change(Change(keys=["x", "y"], names=["x", "y"], stamps=["", ""]), torch.eye(2))
        >>> gallery.search(torch.tensor([[0.0, 1.0]]), k=1)
        (tensor([[1.]]), tensor([[1]]))
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.store: Store | None = None
        self._start_from(State(0), Catalog(), torch.empty(0, width, dtype=torch.float16))

    def __len__(self) -> int:
        return len(self.catalog.slots)

    @cached_property
    def names(self) -> list[str]:
        """The name of each row."""
        return [self.catalog.names[slot] for slot in self._used.tolist()]

    @property
    def keys(self) -> list[str]:
        """The key of each row."""
        return [self.catalog.keys[slot] for slot in self._used.tolist()]

    def change(self, change: Change, codes: Tensor | None = None) -> None:
        """Make a change in memory. `codes`, `(len(change.keys), width)`, are those of the images it adds."""
        if codes is not None:
            self._blocks.append(codes.to("cpu", torch.float16))
        self._unsaved.append(change)
        self.catalog.apply(change)
        self._forget_derived()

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
        vacant = torch.from_numpy(self._vacant).to(queries.device)
        return matches.scores, matches.slots - torch.searchsorted(vacant, matches.slots)

    def open(self, folder: Path) -> None:
        """Become what the store in `folder` holds."""
        store = Store(folder.resolve(), self.width)
        self._start_from(*store.read())
        self.store = store

    def save(self, folder: Path) -> None:
        """Write to the store in `folder`. The caller holds the index's lock.

        Its own store only gains the unsaved changes, after any that other writers have made, and
        the gallery then has those too. Any other store is replaced.
        """
        store = Store(folder.resolve(), self.width)
        if self.store is None or self.store.folder != store.folder or not store.exists():
            self._rewrite(store)
            return
        found = store.state()
        state = store.append(found, self._unsaved, self._blocks[1:])
        if found == self._state:
            self._start_from(state, self.catalog, store.map_codes(state))
        else:
            self.open(folder)
        if self.catalog.n_slots > 2 * len(self):
            self._rewrite(store)

    def _start_from(self, state: State, catalog: Catalog, stored_codes: Tensor) -> None:
        self._state = state
        self.catalog = catalog
        self._blocks = [stored_codes]
        self._unsaved: list[Change] = []
        self._clusters: ClusteredCodes | None = None
        self._forget_derived()

    def _forget_derived(self) -> None:
        self._copies: dict[torch.device, list[Tensor]] = {}
        for name in ("names", "_used", "_vacant"):
            vars(self).pop(name, None)

    @cached_property
    def _used(self) -> NDArray[np.int64]:
        return self.catalog.used_slots()

    @cached_property
    def _vacant(self) -> NDArray[np.int64]:
        return np.delete(np.arange(self.catalog.n_slots), self._used)

    def _rewrite(self, store: Store) -> None:
        store.rewrite(self.catalog.as_one_change(), self._codes_in_use())
        self.open(store.folder)

    def _codes_in_use(self) -> Iterator[Tensor]:
        for start, codes in spans(self._blocks, _CODES_AT_A_TIME):
            low, high = self._used.searchsorted([start, start + len(codes)])
            yield codes[torch.from_numpy(self._used[low:high] - start)]

    def _blocks_near(self, device: torch.device) -> list[Tensor]:
        """The codes on `device` if they fit there with ease, so that they are sent to a GPU only once."""
        if device not in self._copies:
            fits = sum(block.nbytes for block in self._blocks) < free_memory(device) / 2
            self._copies[device] = [block.to(device) if fits else block for block in self._blocks]
        return self._copies[device]

    def _approximate_search(self, queries: Tensor, k: int, probes: int) -> Matches:
        clusters = self._current_clusters()
        found = [clusters.search(queries, k, probes, self._vacant)]
        is_short = (found[0].slots < 0).any(1)
        if clusters.n_slots < self.catalog.n_slots:
            found.append(exact_search(queries, self._blocks, k, self._vacant, first_slot=clusters.n_slots))
        matches = best_of(found, k)
        if is_short.any():
            in_full = exact_search(queries[is_short], self._blocks, k, self._vacant)
            matches.scores[is_short] = in_full.scores
            matches.slots[is_short] = in_full.slots
        return matches

    def _current_clusters(self) -> ClusteredCodes:
        path = None if self.store is None else self.store.file(self._state, "faiss")
        if self._clusters is None and path is not None and path.exists():
            stored = ClusteredCodes.read(path)
            # A later writer's clusters cover slots that this gallery lacks, or has other codes in.
            if stored.n_slots <= self._state.n_codes:
                self._clusters = stored
        if self._clusters is None or self._clusters.n_slots < (1 - _MOST_UNCLUSTERED) * self.catalog.n_slots:
            self._clusters = ClusteredCodes.build(self._blocks)
            if path is not None and not self._unsaved:
                try:
                    self._clusters.write(path)
                except OSError as error:
                    warnings.warn(f"the clusters will have to be built again: {error}", stacklevel=2)
        return self._clusters
