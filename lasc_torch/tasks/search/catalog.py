"""Which image each stored code belongs to.

Codes are only ever appended, each into the next *slot*. Removing an image, or adding it again, leaves
its old slot vacant. Users see *rows*, which count the slots that are in use:

    change           slots     rows
    add a, b, c      a b c     a b c
    remove b         a - c     a c
    add a again      - - c a   c a
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Entry(NamedTuple):
    """What the catalogue knows of one image."""

    key: str = ""
    """What makes two images the same one: a file's real path."""
    name: str = ""
    """What the user calls it."""
    stamp: str = ""
    """A file's size and time, which differ once it has been edited."""
    digest: str = ""
    """A hash of the file's bytes, if it is known."""
    depth: int = 0
    """How many steps up from `name` lies the folder that `sync` follows, or 0 if there is none."""


_ERASED = Entry()


@dataclass
class Change:
    """The keys of images to remove, and the fields of the entries to add, with an item for each new code."""

    keys: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    stamps: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.digests = self.digests or [_ERASED.digest] * len(self.keys)
        self.depths = self.depths or [_ERASED.depth] * len(self.keys)

    @classmethod
    def adding(cls, entries: Iterable[Entry]) -> "Change":
        """The change that adds these."""
        return cls(*map(list, zip(*entries, strict=True)))


class Catalog:
    """The result of a sequence of changes.

    Attributes:
        slots: The slot of each key that is in the index.
        keys: The key of each slot, vacant or not. The other fields of `Entry` run beside it.

    Example:
        >>> catalog = Catalog()
        >>> catalog.apply(Change(keys=["a", "b", "c"], names=["A", "B", "C"], stamps=["", "", ""]))
        >>> catalog.apply(Change(removed=["b"]))
        >>> catalog.used_slots()
        array([0, 2])
    """

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.slots: dict[str, int] = {}
        self.keys: list[str] = []
        self.names: list[str] = []
        self.stamps: list[str] = []
        self.digests: list[str] = []
        self.depths: list[int] = []
        self._n_mentions = 0
        for change in changes:
            self.apply(change)

    def __copy__(self) -> "Catalog":
        twin = Catalog()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def apply(self, change: Change) -> None:
        """Make one more change."""
        for key in change.removed:
            # Another writer may have removed it first.
            self.slots.pop(key, None)
        new_slots = range(self.n_slots, self.n_slots + len(change.keys))
        self.slots.update(zip(change.keys, new_slots, strict=True))
        self.keys += change.keys
        self.names += change.names
        self.stamps += change.stamps
        self.digests += change.digests
        self.depths += change.depths
        self._n_mentions += sum(len(keys) - keys.count("") for keys in (change.keys, change.removed))

    def relabelled(self, entries: Mapping[str, Entry]) -> "Catalog":
        """A copy in which the slots of these keys have other entries, as after their files were renamed."""
        twin = copy.copy(self)
        slots = [twin.slots.pop(key) for key in entries]
        for slot, entry in zip(slots, entries.values(), strict=True):
            twin.slots[entry.key] = slot
            for column, value in zip(twin.columns, entry, strict=True):
                column[slot] = value
        twin._n_mentions += len(entries)
        return twin

    @property
    def columns(self) -> tuple[list[Any], ...]:
        """The fields of `Entry`, each for every slot."""
        return self.keys, self.names, self.stamps, self.digests, self.depths

    def entry(self, slot: int) -> Entry:
        """That of a slot."""
        return Entry(
            self.keys[slot], self.names[slot], self.stamps[slot], self.digests[slot], self.depths[slot]
        )

    @property
    def n_slots(self) -> int:
        """The number of codes, those in vacant slots included."""
        return len(self.keys)

    @property
    def names_the_departed(self) -> bool:
        """Whether its changes name an image that has since been removed, replaced or renamed."""
        return self._n_mentions > len(self.slots)

    def used_slots(self) -> NDArray[np.int64]:
        """The slot of each row, rising."""
        return np.sort(np.fromiter(self.slots.values(), np.int64, len(self.slots)))

    def adding(self, slots: Iterable[int]) -> Change:
        """The change that adds the images in these slots."""
        slots = list(slots)
        return Change(*([column[slot] for slot in slots] for column in self.columns))

    def without_the_departed(self) -> list[Change]:
        """Changes that give an empty catalogue these slots, and say nothing of what the vacant ones held."""
        is_used = [self.slots.get(key) == slot for slot, key in enumerate(self.keys)]
        columns: list[Any] = [
            [value if stays else erased for value, stays in zip(column, is_used, strict=True)]
            for column, erased in zip(self.columns, _ERASED, strict=True)
        ]
        return [Change(*columns), Change(removed=[_ERASED.key])]

    def entries(self) -> set[Entry]:
        """Those of the images in the index."""
        return set(map(self.entry, self.slots.values()))
