"""The named codes of an index: those mapped from its store, and the changes that are not yet saved.

A gallery remembers each store that it was opened from or saved to, and when each key last changed. So a
later save gives a store just what it has missed, on top of whatever other writers have put there.
"""

import copy
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lasc_torch.tasks.search.approximate import ClusterCache
from lasc_torch.tasks.search.catalog import Catalog, Change
from lasc_torch.tasks.search.snapshot import Snapshot
from lasc_torch.tasks.search.store import State, Store

_MOST_BYTES_REWRITTEN = 2**28
"""Codes of up to this size are written anew for any removal, so that nothing of the image is left."""


class _Visit(NamedTuple):
    """When a gallery and a store last held the same, by the count of such moments."""

    time: int
    state: State


class Gallery:
    """Codes with names, which any thread can change, search and save. It knows nothing of images.

    Args:
        width: The length of a code.

    Example:
        >>> gallery = Gallery(2)
        >>> gallery.change(Change(keys=["x", "y"], names=["x", "y"], stamps=["", ""]), torch.eye(2))
        >>> gallery.search(torch.tensor([[0.0, 1.0]]), k=1)
        (tensor([[1.]]), tensor([[1]]))
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self._lock = threading.RLock()
        self._time = 0
        self._snapshot: Snapshot | None = None
        self._visits: dict[Path, _Visit] = {}
        self._changed_at: dict[str, int] = {}
        self._wanted_at: dict[str, int] = {}
        self._start_from(None, State(0), Catalog(), torch.empty(0, width, dtype=torch.float16))

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = vars(self) | {"_lock": None, "_snapshot": None}
            return {name: copy.copy(value) for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __len__(self) -> int:
        return len(self._catalog.slots)

    def __contains__(self, key: str) -> bool:
        return key in self._catalog.slots

    def snapshot(self) -> Snapshot:
        """The rows as they are now."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = Snapshot(self._catalog, self._blocks, self._clusters)
            return self._snapshot

    @property
    def names(self) -> list[str]:
        """The name of each row."""
        return self.snapshot().names

    def search(self, queries: Tensor, k: int, probes: int | None = None) -> tuple[Tensor, Tensor]:
        """As `Snapshot.search`."""
        return self.snapshot().search(queries, k, probes)

    def keep(self, key: str, stamp: str) -> bool:
        """Whether it holds this image as it is now. If so, a save puts it back where it has been removed."""
        with self._lock:
            is_held = self._catalog.holds(key, stamp)
            if is_held:
                self._wanted_at[key] = self._time
            return is_held

    def change(self, change: Change, codes: Tensor | None = None) -> None:
        """Make a change in memory. `codes`, `(len(change.keys), width)`, are those of the images it adds."""
        with self._lock:
            if codes is not None:
                self._blocks.append(codes.to("cpu", torch.float16))
            self._snapshot = None
            self._catalog.apply(change)
            self._note([*change.removed, *change.keys])

    def knows(self, folder: Path) -> bool:
        """Whether it was opened from the store in `folder`, or has been saved there."""
        return folder.resolve() in self._visits

    def forget(self, folder: Path) -> None:
        """Take the store in `folder` for one that it has never met."""
        with self._lock:
            self._visits.pop(folder.resolve(), None)

    def open(self, folder: Path) -> None:
        """Become what the store in `folder` holds."""
        store = Store(folder.resolve(), self.width)
        with self._lock:
            self._start_from(store, *store.read())

    def save(self, folder: Path) -> None:
        """Write to the store in `folder`, and then hold just what that does. The caller has the index's lock.

        A store that it knows gains the changes that it has missed, after those of other writers. Any other
        is replaced. If that fails, the gallery and the store stay as they were.
        """
        store = Store(folder.resolve(), self.width)
        with self._lock:
            found = store.state() if store.folder in self._visits and store.exists() else None
            if found is None or self._is_a_replaced_backup(store, found):
                self._rewrite(store)
            elif store.folder == self._folder and found == self._state:
                self._update(store)
            else:
                self._merge(store)

    def _is_a_replaced_backup(self, store: Store, found: State) -> bool:
        """What an older copy lacks was removed by no one, so the first store must not lose it by a merge."""
        is_the_first = store.folder == next(iter(self._visits))
        return not is_the_first and not found.follows(self._visits[store.folder].state)

    def _rewrite(self, store: Store, origin: int | None = None) -> None:
        rows = self.snapshot()
        change = self._catalog.adding(rows.used.tolist())
        self._go_on_from(store, store.rewrite(change, rows.codes_in(rows.used), origin), Catalog([change]))

    def _update(self, store: Store) -> None:
        """Save to a store that is as this gallery left it."""
        catalog, state, new_codes = self._catalog, self._state, self._blocks[1:]
        is_small = sum(block.nbytes for block in self._blocks) <= _MOST_BYTES_REWRITTEN
        if not catalog.names_the_departed:
            changes = [catalog.adding(range(state.n_codes, catalog.n_slots))] if new_codes else []
            self._go_on_from(store, store.append(state, changes, new_codes), catalog)
        elif is_small or catalog.n_slots > 2 * len(self):
            self._rewrite(store, state.origin)
        else:
            changes = catalog.without_the_departed()
            self._go_on_from(store, store.revise(state, changes, new_codes), Catalog(changes))

    def _merge(self, store: Store) -> None:
        merged = Gallery(self.width)
        merged.open(store.folder)
        mine, theirs = self._catalog.slots, merged._catalog.slots
        since = self._visits[store.folder].time
        missed = {key for key, time in self._changed_at.items() if time >= since}
        wanted = {key for key, time in self._wanted_at.items() if time >= since}
        missed |= {key for key in wanted if key in mine and key not in theirs}
        slots = np.array(sorted(mine[key] for key in missed if key in mine), np.int64)
        merged.change(Change(removed=[key for key in missed if key in theirs and key not in mine]))
        if len(slots):
            codes = torch.cat(list(self.snapshot().codes_in(slots)))
            merged.change(self._catalog.adding(slots.tolist()), codes)
        merged._update(store)
        if len(self._visits) > 1:
            self._note(key for key, _, _ in self._catalog.entries() ^ merged._catalog.entries())
        self._go_on_from(store, merged._state, merged._catalog)

    def _note(self, keys: Iterable[str]) -> None:
        self._changed_at.update(dict.fromkeys(keys, self._time))

    def _go_on_from(self, store: Store, state: State, catalog: Catalog) -> None:
        self._start_from(store, state, catalog, store.map_codes(state))

    def _start_from(self, store: Store | None, state: State, catalog: Catalog, stored_codes: Tensor) -> None:
        self._folder = store and store.folder
        self._state = state
        self._catalog = catalog
        self._blocks = [stored_codes]
        self._clusters = ClusterCache(store, state)
        self._snapshot = None
        if store is not None:
            self._time += 1
            self._visits[store.folder] = _Visit(self._time, state)
        if len(self._visits) == 1:
            self._changed_at.clear()
            self._wanted_at.clear()
