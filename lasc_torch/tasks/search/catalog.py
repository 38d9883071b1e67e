"""Which image each stored code belongs to.

Codes are only ever appended, each into the next *slot*. Removing an image, or adding it again, leaves
its old slot vacant. Users see *rows*, which count the slots that are in use:

    change           slots     rows
    add a, b, c      a b c     a b c
    remove b         a - c     a c
    add a again      - - c a   c a
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

_ERASED = ""


@dataclass
class Change:
    """Images to remove and images to add. `keys`, `names` and `stamps` have an item for each new code.

    Attributes:
        keys: What makes two images the same one: a file's real path.
        names: What the user calls each image.
        stamps: Text that differs once the image has been edited.
        removed: The keys of the images to remove.
    """

    keys: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    stamps: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


class Catalog:
    """The result of a sequence of changes.

    Attributes:
        slots: The slot of each key that is in the index.
        keys: The key of each slot, vacant or not. `names` and `stamps` run beside it.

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
        self._n_mentions += sum(len(keys) - keys.count(_ERASED) for keys in (change.keys, change.removed))

    @property
    def n_slots(self) -> int:
        """The number of codes, those in vacant slots included."""
        return len(self.keys)

    @property
    def names_the_departed(self) -> bool:
        """Whether its changes name an image that has since been removed or replaced."""
        return self._n_mentions > len(self.slots)

    def holds(self, key: str, stamp: str) -> bool:
        """Whether the index has this image, as it is now."""
        return key in self.slots and self.stamps[self.slots[key]] == stamp

    def used_slots(self) -> NDArray[np.int64]:
        """The slot of each row, rising."""
        return np.sort(np.fromiter(self.slots.values(), np.int64, len(self.slots)))

    def adding(self, slots: Iterable[int]) -> Change:
        """The change that adds the images in these slots."""
        slots = list(slots)
        return Change(*([column[slot] for slot in slots] for column in (self.keys, self.names, self.stamps)))

    def without_the_departed(self) -> list[Change]:
        """Changes that give an empty catalogue these slots, and say nothing of what the vacant ones held."""
        is_used = [self.slots.get(key) == slot for slot, key in enumerate(self.keys)]
        columns = (
            [text if stays else _ERASED for text, stays in zip(column, is_used, strict=True)]
            for column in (self.keys, self.names, self.stamps)
        )
        return [Change(*columns), Change(removed=[_ERASED])]

    def entries(self) -> set[tuple[str, str, str]]:
        """The key, name and stamp of each image in the index."""
        return {(key, self.names[slot], self.stamps[slot]) for key, slot in self.slots.items()}
