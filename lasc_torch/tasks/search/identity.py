"""When two images are the same one, and whether an image has changed since it was added."""

import hashlib
import os
from contextlib import suppress
from typing import NamedTuple

from lasc_torch.data.images.image import ImageLike, ImageSettings, is_path


class Identity(NamedTuple):
    """An image's entry in the catalogue. `Change` describes the fields."""

    key: str
    name: str
    stamp: str


def identify(image: ImageLike, settings: ImageSettings) -> Identity:
    """A file is known by its real path, whatever link led to it, and an image in memory by its pixels."""
    if not is_path(image):
        pixels = settings.load(image).numpy(force=True)
        digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
        name = f"pixels-{digest[:16]}"
        return Identity(key=name, name=name, stamp="")
    path = os.fspath(image)
    stamp = ""
    # A missing file is reported with the other unreadable ones, when the images are read.
    with suppress(OSError):
        status = os.stat(path)
        stamp = f"{status.st_size} {status.st_mtime_ns}"
    return Identity(key=os.path.realpath(path), name=os.path.abspath(path), stamp=stamp)
