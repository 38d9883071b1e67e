"""The records of the rows that a plan adds. Content that has been seen takes the record that it has."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lasc_torch.data.images.image import ImageLike
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.tasks.search.catalog import Entry
from lasc_torch.tasks.search.identity import with_digest
from lasc_torch.tasks.search.planning import Wanted
from lasc_torch.tasks.search.snapshot import Snapshot
from lasc_torch.tasks.search.store import Records


class NewRow(NamedTuple):
    """An entry with its record."""

    entry: Entry
    record: Records
    ends_a_batch: bool = False
    """Whether the next will have to be waited for."""


class NewRows:
    """Rows to add to `rows`, of which `held` has those that may be of the same content.

    Attributes:
        unseen: The images to encode: the first of each content that is not held.
    """

    def __init__(self, added: Wanted, rows: Snapshot, held: dict[int, Entry]) -> None:
        self._entries = [entry for entry, _ in added]
        self._rows = rows
        self._row_of = {entry.digest: row for row, entry in held.items() if entry.digest}
        self.unseen: list[ImageLike] = []
        seen = set(self._row_of)
        for entry, image in added:
            if not entry.digest or entry.digest not in seen:
                seen.add(entry.digest)
                self.unseen.append(image)

    def made_from(self, batches: Iterable[Records]) -> Iterator[NewRow]:
        """Each in its order, given the records of the unseen."""
        encoded = (
            (batch.rows(slice(row, row + 1)), row + 1 == len(batch.codes))
            for batch in batches
            for row in range(len(batch.codes))
        )
        made: dict[str, Records] = {}
        for planned, entry in zip(self._entries, map_in_threads(with_digest, self._entries), strict=True):
            if planned.digest in self._row_of:
                yield NewRow(entry, self._rows.records(np.array([self._row_of[planned.digest]])))
            elif planned.digest in made:
                yield NewRow(entry, made[planned.digest])
            else:
                row = NewRow(entry, *next(encoded))
                if planned.digest:
                    made[planned.digest] = row.record
                yield row
        # This lets a progress bar come to its end.
        next(encoded, None)
