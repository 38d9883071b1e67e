"""Finding images and feature files in folders, and telling which folders are classes."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lasc_torch.data.classes import require_one_spelling


@dataclass(frozen=True)
class FileKind:
    """A kind of input file: its name in messages, and its extensions."""

    plural: str
    suffixes: frozenset[str]

    def includes(self, path: Path) -> bool:
        """Whether `path` is a file of this kind, to judge by its name."""
        return path.suffix.lower() in self.suffixes and not path.is_dir()


_READ = ".jpg .jpeg .jpe .jfif .mpo .png .apng .gif .bmp .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .jp2 .j2k"
# These are listed so that they are reported as unreadable, and not passed over.
_REPORTED = ".heic .heif .jxl"
IMAGES = FileKind("images", frozenset(_READ.split() + _REPORTED.split()))
FEATURE_FILES = FileKind(
    "feature files", frozenset({".npy", ".npz", ".safetensors", ".pt", ".pth", ".h5", ".hdf5"})
)
BAG_TABLES = FileKind("tables", frozenset({".csv", ".tsv"}))
"""Feature files too, but only where a table lists them or no others are found."""
ANNOTATION_FOLDERS = {"masks", "mask", "annotations", "ground_truth", "groundtruth", "labels", "thumbnails"}

_LEFT_BY_SYSTEMS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_SPLIT_WORDS = {
    "train": {"train", "training", "trainval"},
    "test": {"test", "testing"},
    "validation": {"val", "valid", "validation", "dev", "eval"},
}
_IMAGE_FOLDERS = {"images", "image", "imgs", "img"}


def find_files(paths: Iterable[Path], kind: FileKind) -> list[Path]:
    """The files among `paths`, and the files of this kind at any depth below the folders."""
    found = []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}; check the path")
        files = files_below(path, kind) if path.is_dir() else [path]
        if not files:
            raise ValueError(
                f"there are no {kind.plural} in {path}; check the path and the files' extensions"
            )
        found += files
    return found


def files_below(folder: Path, kind: FileKind) -> list[Path]:
    """The files of this kind at any depth, if there are any."""
    return list(_walk(folder, kind, set()))


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files among `paths`, and the images at any depth below the folders."""
    return find_files(paths, IMAGES)


def below_shared_folder(files: Sequence[str | Path]) -> list[Path]:
    """The files' paths from the innermost folder that holds them all."""
    paths = [Path(os.path.abspath(file)) for file in files]
    shared = os.path.commonpath({path.parent for path in paths})
    return [path.relative_to(shared) for path in paths]


def class_folders(
    root: str | os.PathLike[str], *, exact_labels: bool = False
) -> tuple[list[Path], list[str]]:
    """List the images below `root`, each labelled with the name of its folder directly under `root`.

    Hidden files, files that are not images, folders without images, `masks` beside `images` and this
    library's reports are passed over. A root whose folders are parts of a data set, such as `train` and
    `test`, is refused.

    Args:
        root: A folder with a folder for each class. Images may lie at any depth in those.
        exact_labels: Take folders such as `cat` and `CAT` for two classes, and do not refuse them.

    Returns:
        The images' paths, sorted, and a label for each.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as root:
        ...     for name in ("cat", "dog"):
        ...         Path(root, name).mkdir()
        ...         Path(root, name, "1.jpg").touch()
        ...     paths, labels = class_folders(root)
        >>> labels
        ['cat', 'dog']
    """
    paths, labels = labelled_files(Path(root), IMAGES)
    if not exact_labels:
        require_one_spelling(labels, "or keep them apart with class_folders(root, exact_labels=True)")
    return paths, labels


def labelled_files(root: Path, kind: FileKind) -> tuple[list[Path], list[str]]:
    """As `class_folders`, for files of any kind."""
    _refuse_splits(root, kind)
    classes = {folder: list(_walk(folder, kind, {root.resolve()})) for folder in _folders_with(root, kind)}
    if not classes:
        raise ValueError(
            f"{root} has no class folders with {kind.plural}; put each class in a folder of its own"
        )
    _refuse_annotations(root, list(classes))
    paths = [file for files in classes.values() for file in files]
    # A table in the root is about the data.
    loose = [] if kind is BAG_TABLES else list(filter(kind.includes, _entries(root)))
    if loose:
        fault = f"{len(loose)} {kind.plural}, such as {loose[0]}, lie in no class folder"
        if len(loose) >= len(paths):
            raise ValueError(f"{fault}, and only {len(paths)} in one; move them, or give a table of paths")
        warnings.warn(f"{fault} and are left out", stacklevel=3)
    labels = [as_text(folder.name) for folder, files in classes.items() for _ in files]
    return paths, labels


def split_named(name: str) -> str | None:
    """The split that a name like `seg_train` or `val2017` means: train, test, validation or None."""
    words = set(re.findall("[a-z]+", name.lower()))
    return next((split for split, spellings in _SPLIT_WORDS.items() if words & spellings), None)


def split_folders(root: Path, kind: FileKind) -> list[Path]:
    """The folders of `root` that are parts of a data set, if it is arranged in such parts; else none.

    `train` beside `bus` is a class, and so is `valid` beside `invalid`; `train` beside `test` is none.
    """
    folders = _folders_with(root, kind)
    splits = [folder for folder in folders if split_named(folder.name)]
    nested = [folder for folder in splits if has_class_folders(folder, kind)]
    n_different = len({split_named(folder.name) for folder in splits})
    if len(splits) == len(folders):
        are_splits = n_different > 1 or len(nested) == len(folders) == 1
    elif 2 * len(splits) >= len(folders):
        are_splits = n_different > 1 and len(nested) > 0
    else:
        # Among many classes, `train_station` and `test_tube` are two more.
        are_splits = sum(folder.name.isalpha() for folder in nested) > 1
    return splits if are_splits else []


def has_class_folders(folder: Path, kind: FileKind) -> bool:
    """Whether any file of this kind lies in a folder inside `folder`."""
    return bool(_folders_with(folder, kind))


def as_text(name: str) -> str:
    """A file's name as text: macOS's accents in one character, and bytes that are not UTF-8 escaped."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, less what operating systems and editors leave there."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}; check the path")
    names = [name for name in os.listdir(folder) if not name.startswith(".") and name not in _LEFT_BY_SYSTEMS]
    return [folder / name for name in sorted(names, key=as_text)]


def _is_a_report(folder: Path) -> bool:
    """Whether `lasc run` or `lasc reduce` wrote this folder, whose plots are no data."""
    return all(os.path.isfile(folder / name) for name in ("report.md", "results.json"))


def _walk(folder: Path, kind: FileKind, seen: set[Path]) -> Iterator[Path]:
    real = folder.resolve()
    is_below_the_root = bool(seen)
    if real in seen or (is_below_the_root and _is_a_report(folder)):
        return
    seen.add(real)
    entries = _entries(folder)
    annotations = _annotations(entries)
    for entry in entries:
        if entry.is_dir():
            if entry not in annotations:
                yield from _walk(entry, kind, seen)
        elif kind.includes(entry):
            yield entry


def _folders_with(root: Path, kind: FileKind) -> list[Path]:
    """The folders directly in `root` that have a file of this kind at any depth."""
    return [entry for entry in _entries(root) if entry.is_dir() and any(_walk(entry, kind, {root.resolve()}))]


def _annotations(entries: Sequence[Path]) -> list[Path]:
    """The folders such as `masks`, if one such as `images` lies beside them."""
    found = [entry for entry in entries if entry.name.lower() in ANNOTATION_FOLDERS]
    return found if found and any(entry.name.lower() in _IMAGE_FOLDERS for entry in entries) else []


def _refuse_splits(root: Path, kind: FileKind) -> None:
    splits = split_folders(root, kind)
    if splits:
        example = next((folder for folder in splits if split_named(folder.name) == "train"), splits[0])
        raise ValueError(
            f"the folders of {root} ({', '.join(folder.name for folder in splits)}) are parts of a data set, "
            f"not classes; give one of them, such as {example}. If they are the classes, rename them or give "
            "a table of paths and labels"
        )


def _refuse_annotations(root: Path, folders: Sequence[Path]) -> None:
    for folder in _annotations(folders):
        raise ValueError(
            f"{folder} is about the images beside it, and is no class; give the folder in {root} that holds "
            "the classes, or a table of paths and labels"
        )
