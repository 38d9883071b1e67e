"""Which image each stored code belongs to.

Codes are only ever appended, each into the next *slot*. Removing an image, or adding it again, leaves
its old slot vacant. Users see *rows*, which count the slots that are in use:

    change           slots     rows
    add a, b, c      a b c     a b c
    remove b         a - c     a c
    add a again      - - c a   c a
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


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

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.keys: list[str] = []
        self.names: list[str] = []
        self.stamps: list[str] = []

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

    @property
    def n_slots(self) -> int:
        """The number of codes, those in vacant slots included."""
        return len(self.keys)

    def holds(self, key: str, stamp: str) -> bool:
        """Whether the index has this image, as it is now."""
        return key in self.slots and self.stamps[self.slots[key]] == stamp

    def used_slots(self) -> NDArray[np.int64]:
        """The slot of each row, rising."""
        return np.sort(np.fromiter(self.slots.values(), np.int64, len(self.slots)))

    def as_one_change(self) -> Change:
        """The change that gives an empty catalogue these rows, with no vacant slot."""
        used = self.used_slots().tolist()
        return Change(
            keys=[self.keys[slot] for slot in used],
            names=[self.names[slot] for slot in used],
            stamps=[self.stamps[slot] for slot in used],
        )
