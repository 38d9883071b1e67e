"""An index that has moved: which of its files have come along?

Each folder that lay beside the index, or beside a folder above it, is looked for at the same relative path.
It has come along if a file there is one that the index holds. That may be a copy, as on a backup disk.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from lasc_torch.tasks.search.catalog import Entry
from lasc_torch.tasks.search.identity import is_a_file_name, size_in, stamp_of, with_digest

_FILES_TRIED = 5


def come_along(entries: Iterable[Entry], old_home: str, new_home: str) -> dict[str, Entry]:
    """The new entry, by its old key, of each file that has moved as the index did."""

    @functools.cache
    def moved(folder: str) -> tuple[str, str]:
        """Where a folder would be now, and where the outermost one around it that does not hold the index."""
        if os.path.splitdrive(folder)[0] != os.path.splitdrive(old_home)[0]:
            return folder, folder
        steps = os.path.relpath(folder, old_home).split(os.sep)
        outermost = steps[: steps.count(os.pardir) + 1]
        there, around = (os.path.normpath(os.path.join(new_home, *each)) for each in (steps, outermost))
        return there, around

    files = [entry for entry in entries if is_a_file_name(entry.name)]
    taken = {entry.key for entry in files}
    followers: dict[str, Entry] = {}
    # A name that led through a link may lie nowhere near the index, though its file does.
    for field in ("name", "key"):
        by_folder = defaultdict(list)
        for entry in files:
            folder, name = os.path.split(path := getattr(entry, field))
            there, outermost = moved(folder)
            if there != folder and entry.key not in followers and (field == "name" or path != entry.name):
                by_folder[outermost].append((entry, os.path.join(there, name)))
        for outermost, pairs in by_folder.items():
            if not _has_come_along(outermost, pairs):
                continue
            for entry, there in pairs:
                key = there if entry.key == entry.name else os.path.realpath(there)
                is_left_behind = os.path.exists(entry.name) and not os.path.exists(there)
                if not is_left_behind and (key == entry.key or key not in taken):
                    taken.add(key)
                    followers[entry.key] = entry._replace(
                        key=key, name=there, depth=entry.depth * (field == "name")
                    )
    return followers


def _has_come_along(folder: str, entries_and_paths: list[tuple[Entry, str]]) -> bool:
    """Whether one of the first files that are there is the one that the index holds."""
    present = ((entry, path) for entry, path in entries_and_paths if os.path.isfile(path))
    return os.path.isdir(folder) and any(_is_the_same(*each) for each in islice(present, _FILES_TRIED))


def _is_the_same(entry: Entry, path: str) -> bool:
    found = Entry(name=path, stamp=stamp_of(path))
    if found.stamp == entry.stamp:
        return True
    return size_in(found.stamp) == size_in(entry.stamp) and entry.digest in ("", with_digest(found).digest)
