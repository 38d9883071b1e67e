"""When two images are the same one, and whether an image has changed since it was added."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress

from lasc_torch.data.folders import as_text
from lasc_torch.data.images.image import ImageLike, ImageSettings, is_path
from lasc_torch.tasks.search.catalog import Entry


def identify(image: ImageLike, settings: ImageSettings) -> Entry:
    """A file is known by its real path, whatever link led to it, and an image in memory by its pixels."""
    if is_path(image):
        path = os.fspath(image)
        return Entry(key=os.path.realpath(path), name=os.path.abspath(path), stamp=stamp_of(path))
    pixels = settings.load(image).numpy(force=True)
    name = "pixels-" + hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:16]
    return Entry(key=name, name=name)


def location_of(real_path: str) -> Hashable:
    """What a file's real paths share. It has several on a disk that ignores case, or is mounted twice."""
    folder, name = os.path.split(real_path)
    with suppress(OSError):
        statuses = os.stat(folder), os.stat(real_path)
        # Some network disks number no file.
        if all(each.st_ino for each in statuses):
            return as_text(name).casefold(), *((each.st_dev, each.st_ino) for each in statuses)
    return real_path


def first_keys(entries: Iterable[Entry]) -> dict[str, str]:
    """For each key that is another real path of an earlier entry's file, the key of that entry."""
    keys_by_stamp = defaultdict(list)
    for entry in entries:
        keys_by_stamp[entry.stamp].append(entry.key)
    doubtful = (key for stamp, keys in keys_by_stamp.items() if stamp and len(keys) > 1 for key in keys)
    firsts: dict[Hashable, str] = {}
    return {key: first for key in doubtful if (first := firsts.setdefault(location_of(key), key)) != key}


def is_a_file_name(name: str) -> bool:
    """Whether it is the name of a file, and not that of an image that was given as pixels."""
    return os.path.isabs(name)


def is_missing(name: str) -> bool:
    """Whether it names a file that is not there."""
    return is_a_file_name(name) and not os.path.exists(name)


def stamp_of(path: str) -> str:
    """A file's size and time, or nothing. A missing file is reported when the images are read."""
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""


def as_it_is_now(entry: Entry) -> Entry:
    """The entry with its file's present stamp, and with no digest if that is another."""
    stamp = stamp_of(entry.name)
    return entry if stamp == entry.stamp else entry._replace(stamp=stamp, digest="")


def size_in(stamp: str) -> str:
    """The part of a stamp that a copy of the file has too."""
    return stamp.partition(" ")[0]


def with_digest(entry: Entry) -> Entry:
    """The entry with a hash of its file, unless that cannot be read or is no longer as it was stamped."""
    if entry.stamp and not entry.digest and os.path.isfile(entry.name):
        with suppress(OSError), open(entry.name, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            if stamp_of(entry.name) == entry.stamp:
                return entry._replace(digest=digest)
    return entry


def is_within(path: str, place: str) -> bool:
    """Whether `path` is `place`, or lies below it."""
    return path == place or path.startswith(os.path.join(place, ""))
