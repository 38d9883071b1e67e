"""The named codes of an index: those mapped from its store, and the changes that are not yet saved.

A gallery remembers each store that it was opened from or saved to, and when each key last changed. So a
later save gives a store just what it has missed, on top of whatever other writers have put there.
"""

import copy
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lasc_torch.tasks.search.approximate import ClusterCache
from lasc_torch.tasks.search.catalog import Catalog, Change, Entry
from lasc_torch.tasks.search.snapshot import Snapshot
from lasc_torch.tasks.search.store import Records, State, Store, Widths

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
        n_details: The bytes that are kept beside each.

    Example:
        >>> gallery = Gallery(2)
        >>> gallery.change(Change(keys=["x", "y"], names=["x", "y"], stamps=["", ""]), torch.eye(2))
        >>> gallery.search(torch.tensor([[0.0, 1.0]]), k=1)
        (tensor([[1.]]), tensor([[1]]))
    """

    def __init__(self, width: int, n_details: int = 0) -> None:
        self.widths = Widths(width, n_details)
        self._lock = threading.RLock()
        self._time = 0
        self._catalog: Catalog
        self._snapshot: Snapshot | None = None
        self._visits: dict[Path, _Visit] = {}
        self._changed_at: dict[str, int] = {}
        self._wanted_at: dict[str, int] = {}
        nothing = Store(Path(), self.widths).map(State(0))
        self._start_from(None, State(0), Catalog(), nothing)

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

    def get(self, key: str) -> Entry | None:
        """The entry of a key, if it holds that."""
        with self._lock:
            slot = self._catalog.slots.get(key)
            return None if slot is None else self._catalog.entry(slot)

    def keep(self, keys: Iterable[str]) -> None:
        """Have a save put these images back wherever another writer has removed them."""
        with self._lock:
            self._wanted_at.update(dict.fromkeys(keys, self._time))

    def change(self, change: Change, codes: Tensor | None = None, details: Tensor | None = None) -> None:
        """Make a change in memory. `codes` and `details` have a row for each image that it adds."""
        with self._lock:
            if codes is not None:
                details = codes.new_empty(len(codes), 0, dtype=torch.uint8) if details is None else details
                self._blocks.append(Records(codes.to("cpu", torch.float16), details.cpu()))
            self._snapshot = None
            self._catalog.apply(change)
            self._note([*change.removed, *change.keys])

    def relabel(self, entries: Mapping[str, Entry]) -> None:
        """Give the rows of these keys other entries. They keep their places and their records."""
        with self._lock:
            if entries:
                self._catalog, self._snapshot = self._catalog.relabelled(entries), None
                self._note([*entries, *(entry.key for entry in entries.values())])

    def succeed(self, earlier: "Gallery") -> None:
        """Take the place of a gallery with another dictionary: remember its stores, and what they lack."""
        with self._lock, earlier._lock:
            own_visits, own_changes, self._time = self._visits, self._changed_at, earlier._time
            self._visits = dict(earlier._visits)
            self._changed_at, self._wanted_at = dict(earlier._changed_at), dict(earlier._wanted_at)
            self._note(entry.key for entry in self._catalog.entries() ^ earlier._catalog.entries())
            for folder, visit in own_visits.items():
                self._visit(folder, visit.state)
                self._note(own_changes)

    def last_visit(self, index_folder: Path) -> tuple[Path, State] | None:
        """The store in this index's folder that it was last opened from or saved to, and how that was."""
        visits = self._visits.items()
        return next(((path, visit.state) for path, visit in visits if path.parent == index_folder), None)

    def missed_by(self, folder: Path, theirs: "Gallery") -> tuple[list[str], list[Entry]]:
        """The keys to remove from `theirs` and the entries to add: the changes since `folder` was visited."""
        with self._lock:
            mine, since = self._catalog.slots, self._visits[folder].time
            missed = {key for key, time in self._changed_at.items() if time >= since}
            wanted = {key for key, time in self._wanted_at.items() if time >= since}
            missed |= {key for key in wanted if key in mine and key not in theirs}
            slots = sorted(mine[key] for key in missed if key in mine)
            removed = [key for key in missed if key in theirs and key not in mine]
            return removed, list(map(self._catalog.entry, slots))

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block fails, forget what it saved: a store counts only once a model names it."""
        earlier = self.__getstate__()
        try:
            yield
        except BaseException:
            with self._lock:
                vars(self).update(earlier, _lock=self._lock)
            raise

    def open(self, folder: Path) -> None:
        """Become what the store in `folder` holds."""
        store = Store(folder.resolve(), self.widths)
        with self._lock:
            self._start_from(store, *store.read())

    def save(self, folder: Path, after: State | None = None) -> None:
        """Write to the store in `folder`, and then hold just what that does. The caller has the index's lock.

        A store that it knows gains the changes that it has missed, after those of other writers. Any other
        is replaced, by a new collection unless it comes `after` one. If that fails, the gallery and the store
        stay as they were.
        """
        store = Store(folder.resolve(), self.widths)
        with self._lock:
            found = store.state() if store.folder in self._visits and store.exists() else None
            if found is None or self.is_a_replaced_backup(store.folder, found):
                self._rewrite(store, after)
            elif store.folder == self._folder and found == self._state:
                self._update(store)
            else:
                self._merge(store)

    def is_a_replaced_backup(self, folder: Path, found: State) -> bool:
        """What an older copy lacks was removed by no one, so the first store must not lose it by a merge."""
        is_the_first = folder == next(iter(self._visits))
        return not is_the_first and not found.follows(self._visits[folder].state)

    def _rewrite(self, store: Store, after: State | None) -> None:
        rows = self.snapshot()
        change = self._catalog.adding(rows.used.tolist())
        self._go_on_from(
            store, store.rewrite(change, map(rows.records, rows.spans()), after), Catalog([change])
        )

    def _update(self, store: Store) -> None:
        """Save to a store that is as this gallery left it."""
        catalog, state, new = self._catalog, self._state, self._blocks[1:]
        is_small = sum(block.codes.nbytes for block in self._blocks) <= _MOST_BYTES_REWRITTEN
        if not catalog.names_the_departed:
            changes = [catalog.adding(range(state.n_codes, catalog.n_slots))] if new else []
            self._go_on_from(store, store.append(state, changes, new), catalog)
        elif catalog.n_slots > (1 if is_small else 2) * len(self):
            self._rewrite(store, state)
        else:
            changes = catalog.without_the_departed()
            self._go_on_from(store, store.revise(state, changes, new), Catalog(changes))

    def _merge(self, store: Store) -> None:
        merged, mine = Gallery(*self.widths), self.snapshot()
        merged.open(store.folder)
        removed, entries = self.missed_by(store.folder, merged)
        merged.change(Change(removed=removed))
        if entries:
            rows = np.array([mine.rows[entry.key] for entry in entries])
            merged.change(Change.adding(entries), *mine.records(rows))
        merged._update(store)
        if len(self._visits) > 1:
            self._note(entry.key for entry in self._catalog.entries() ^ merged._catalog.entries())
        self._go_on_from(store, merged._state, merged._catalog)

    def _note(self, keys: Iterable[str]) -> None:
        self._changed_at.update(dict.fromkeys(keys, self._time))

    def _go_on_from(self, store: Store, state: State, catalog: Catalog) -> None:
        self._start_from(store, state, catalog, store.map(state))

    def _start_from(self, store: Store | None, state: State, catalog: Catalog, stored: Records) -> None:
        self._folder = store and store.folder
        self._state = state
        self._catalog = catalog
        self._blocks = [stored]
        self._clusters = ClusterCache(store, state)
        self._snapshot = None
        if store is not None:
            self._visit(store.folder, state)

    def _visit(self, folder: Path, state: State) -> None:
        self._time += 1
        # A refit's store takes the place of the earlier one in the same index's folder.
        self._visits = {
            folder if path.parent == folder.parent else path: visit for path, visit in self._visits.items()
        }
        self._visits[folder] = _Visit(self._time, state)
        if len(self._visits) == 1:
            self._changed_at.clear()
            self._wanted_at.clear()
