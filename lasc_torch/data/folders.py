"""Finding images in folders."""

import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

# HEIC and JPEG XL are listed so that they are reported as unreadable, and not passed over.
_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".tif", ".tiff", ".webp",
    ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl",
}  # fmt: skip


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, less what operating systems and editors leave there."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}; check the path")
    names = [name for name in os.listdir(folder) if not name.startswith(".") and name != "__MACOSX"]
    return [folder / name for name in sorted(names, key=_composed)]


def _composed(name: str) -> str:
    """A file's name as text: macOS's accents in one character, and bytes that are not UTF-8 escaped."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry, seen)
        elif _is_image(entry):
            yield entry


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files among `paths`, and the images at any depth below the folders."""
    found = []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}; check the path")
        images = list(_walk(path, set())) if path.is_dir() else [path]
        if not images:
            raise ValueError(f"there are no images in {path}; check the path and the files' extensions")
        found += images
    return found


def class_folders(root: str | os.PathLike[str]) -> tuple[list[Path], list[str]]:
    """The images below `root`, each labelled with the name of its folder directly under `root`.

    Hidden files, files that are not images and folders without images are passed over.
    """
    entries = _entries(root := Path(root))
    labelled = [
        (path, _composed(folder.name))
        for folder in entries
        if folder.is_dir()
        for path in _walk(folder, {root.resolve()})
    ]
    if not labelled:
        raise ValueError(f"{root} has no class folders with images; put each class in a folder of its own")
    if loose := [entry for entry in entries if _is_image(entry)]:
        warnings.warn(
            f"{len(loose)} images, such as {loose[0]}, lie in no class folder and are left out", stacklevel=2
        )
    return [path for path, _ in labelled], [label for _, label in labelled]
