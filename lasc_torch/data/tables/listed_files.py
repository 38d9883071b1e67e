"""Which file a table's cell means: a path as any system writes it, or an id that lacks the extension."""

import os
import unicodedata
from functools import cached_property
from pathlib import Path, PurePosixPath

from lasc_torch.data.features.feature_files import holds_a_bag, one_file_for_each_bag
from lasc_torch.data.folders import ANNOTATION_FOLDERS, BAG_TABLES, FEATURE_FILES, IMAGES, as_text

BAG_SUFFIXES = FEATURE_FILES.suffixes | BAG_TABLES.suffixes

_INPUT_SUFFIXES = tuple(IMAGES.suffixes | BAG_SUFFIXES)
# A table may lie in the home folder, of which a whole search would take minutes.
_PATTERNS = ("*.*", "*/*.*", "*/*/*.*", "*/*/*/*.*")


def resolved(root: Path, cell: str) -> Path:
    """The file at a cell's path, though the table may have been written on Windows or macOS."""
    forward = cell.replace("\\", "/")
    spellings = (cell, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward))
    paths = (root / os.path.expanduser(spelling) for spelling in spellings)
    return next(filter(os.path.exists, paths), root / forward)


def names_a_file(root: Path, cell: str) -> bool:
    """Whether a cell is the path of an existing file, or has the extension of an input."""
    return cell.lower().endswith(_INPUT_SUFFIXES) or os.path.isfile(resolved(root, cell))


class Folder:
    """The folder that a table's paths start from.

    Args:
        root: That folder.
        wants_bags: Whether an id that fits both a feature file and an image means the feature file.
    """

    def __init__(self, root: Path, wants_bags: bool) -> None:
        self.root = root
        self._wants_bags = wants_bags

    def has_path(self, cell: str) -> bool:
        """Whether the cell is the path of a file."""
        return os.path.isfile(resolved(self.root, cell))

    def has_id(self, cell: str) -> bool:
        """Whether the cell is the name of an input, less its extension."""
        return bool(self._with_id(cell))

    def file(self, cell: str) -> Path:
        """The file that the cell means. If there is none, the path at which it is missed."""
        files = [] if names_a_file(self.root, cell) else self._with_id(cell)
        if len(files) > 1:
            arrays = list(filter(FEATURE_FILES.includes, files))
            images = list(filter(IMAGES.includes, files))
            files = (arrays or images or files) if self._wants_bags else (images or files)
        if len(files) > 1 and not IMAGES.includes(files[0]):
            files = list(filter(holds_a_bag, dict.fromkeys(one_file_for_each_bag(files).values()))) or files
        if len(files) > 1:
            raise ValueError(f"{cell!r} could be {files[0]} or {files[1]}; name their folder with --root")
        return files[0] if files else resolved(self.root, cell)

    def _with_id(self, cell: str) -> list[Path]:
        ending = PurePosixPath(as_text(cell).replace("\\", "/"))
        # The features of `a.svs` are saved as `a.h5`.
        is_a_slide = ending.suffix.lower() in (".svs", ".ndpi", ".mrxs", ".scn")
        files = self._by_stem.get(ending.stem if is_a_slide else ending.name, [])
        folders = ending.parent.parts
        return [file for file in files if file.parts[-len(folders) - 1 : -1] == folders]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for file in sorted(file for pattern in _PATTERNS for file in self.root.glob(pattern)):
            names = file.relative_to(self.root).parts
            is_aside = any(name.startswith(".") or name.lower() in ANNOTATION_FOLDERS for name in names)
            if file.suffix.lower() in _INPUT_SUFFIXES and not is_aside:
                found.setdefault(as_text(file.stem), []).append(file)
        return found
