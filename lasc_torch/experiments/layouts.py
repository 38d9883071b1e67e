"""The benchmarks' downloads as they unpack, and plain class folders."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.faults import naming
from lasc_torch.data.folders import IMAGES, class_folders, has_class_folders, split_folders, split_named

_VOC_NAMES = """aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike
person pottedplant sheep sofa train tvmonitor"""
VOC_CLASSES = _VOC_NAMES.split()

SOURCES = {
    "voc2007": "VOCtrainval_06-Nov-2007.tar and VOCtest_06-Nov-2007.tar from "
    "http://host.robots.ox.ac.uk/pascal/VOC/voc2007/",
    "caltech256": "256_ObjectCategories.tar from https://data.caltech.edu/records/nyy15-4j048",
    "mit67": "indoorCVPR_09.tar, TrainImages.txt and TestImages.txt from "
    "https://web.mit.edu/torralba/www/indoor.html",
    "sun397": "SUN397.tar.gz and Partitions.zip from https://vision.princeton.edu/projects/2010/SUN/",
}


@dataclass
class Labelled:
    """Images with their labels.

    Attributes:
        paths: The images.
        labels: Class numbers or, with several labels an image, `(images, classes)` of 1 for present,
            -1 for absent and 0 for "difficult".
    """

    paths: list[Path]
    labels: NDArray[Any]

    def select(self, places: Iterable[int]) -> "Labelled":
        """The images at these places, in that order."""
        places = list(places)
        return Labelled([self.paths[place] for place in places], self.labels[places])

    def targets(self) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The labels and the sample weights for `fit`. A "difficult" image is left out for that class."""
        return (self.labels, None) if self.labels.ndim == 1 else (self.labels > 0, self.labels != 0)


@dataclass
class Dataset:
    """A benchmark, or a user's class folders.

    Attributes:
        name: The benchmark's name, or "folders".
        classes: The classes' names, by number.
        partitions: Each a training part and, where the split is given, its test part.
        validation: The training part's two halves, to train on and to score, where those are given.
    """

    name: str
    classes: list[str]
    partitions: list[tuple[Labelled, Labelled | None]]
    validation: tuple[Labelled, Labelled] | None = None

    def without(self, paths: set[Path]) -> "Dataset":
        """The same data set, less these images."""

        def kept(part: Labelled) -> Labelled:
            return part.select(place for place, path in enumerate(part.paths) if path not in paths)

        partitions = [(kept(train), None if test is None else kept(test)) for train, test in self.partitions]
        validation = self.validation and (kept(self.validation[0]), kept(self.validation[1]))
        return replace(self, partitions=partitions, validation=validation)

    @property
    def lacks_its_test_part(self) -> bool:
        """Whether it is a benchmark of which only the training and validation images were unpacked."""
        return self.validation is not None and self.partitions[0][1] is None


def read_dataset(root: Path, expected: str) -> Dataset:
    """Whichever benchmark lies in `root`, or else its class folders. Images are not opened.

    Args:
        root: A download as it unpacks; a folder for each class; or `train` beside `test` or `val`.
        expected: The benchmark to look for first, and to name if `root` holds nothing usable.
    """
    for name in sorted(_LAYOUTS, key=lambda name: name != expected):
        if any((root / mark).exists() for mark in _LAYOUTS[name].marks):
            return _LAYOUTS[name].read(root)
    try:
        return _folders(root)
    except (ValueError, FileNotFoundError) as error:
        if expected not in _LAYOUTS:
            raise
        if any((root / hint).exists() for hint in _LAYOUTS[expected].hints):
            return _LAYOUTS[expected].read(root)
        what = f"{root} holds neither this benchmark nor class folders ({error})"
        raise missing(expected, what) from error


def missing(name: str, what: str) -> FileNotFoundError:
    """The error for a part of the data set `name` that is not there, with where to get it."""
    remedy = f"; unpack {SOURCES[name]} there" if name in SOURCES else ""
    return FileNotFoundError(f"{name}: {what}{remedy}")


def _lines(name: str, file: Path) -> list[str]:
    if not file.is_file():
        raise missing(name, f"there is no {file}")
    with naming(file):
        lines = [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    if not lines:
        raise missing(name, f"{file} is empty")
    return lines


def _inside(root: Path, *folders: str) -> Path:
    """`root`, or as far below it along `folders` as exists, so that any level may be given."""
    for folder in folders:
        if (root / folder).is_dir():
            root = root / folder
    return root


def _numbered(paths: list[Path], names: list[str], classes: list[str]) -> Labelled:
    numbers = {name: number for number, name in enumerate(classes)}
    unknown = set(names) - numbers.keys()
    if unknown:
        raise ValueError(f"the class {min(unknown)!r} has test images but is not a training class")
    return Labelled(paths, np.array([numbers[name] for name in names]))


def _listed(images: Path, lines: list[str], classes: list[str]) -> Labelled:
    """From lines such as `/w/waterfall/block/x.jpg`, whose whole folder is the class."""
    files = [PurePosixPath(line.lstrip("/")) for line in lines]
    return _numbered([images / file for file in files], [str(file.parent) for file in files], classes)


def _voc2007(root: Path) -> Dataset:
    root = _inside(root, "VOCdevkit", "VOC2007")
    lists = root / "ImageSets" / "Main"

    def part(name: str) -> Labelled:
        ids = _lines("voc2007", lists / f"{name}.txt")
        columns = [_voc_marks(lists / f"{label}_{name}.txt", ids) for label in VOC_CLASSES]
        return Labelled([root / "JPEGImages" / f"{image}.jpg" for image in ids], np.array(columns).T)

    def has(name: str) -> bool:
        return any((lists / f"{prefix}{name}.txt").exists() for prefix in ("", f"{VOC_CLASSES[0]}_"))

    partition = part("trainval"), part("test") if has("test") else None
    validation = (part("train"), part("val")) if has("val") or not has("test") else None
    return Dataset("voc2007", list(VOC_CLASSES), [partition], validation)


def _voc_marks(file: Path, ids: list[str]) -> list[int]:
    """One class's mark for each image, from lines such as `000005 -1`."""
    rows = [line.split() for line in _lines("voc2007", file)]
    marks = {row[0]: int(row[1]) for row in rows if row[1:] in (["-1"], ["0"], ["1"])}
    for image in ids:
        if image not in marks:
            raise missing("voc2007", f"{file.name} has no line for image {image}")
    return [marks[image] for image in ids]


def _caltech256(root: Path) -> Dataset:
    paths, names = class_folders(_inside(root, "256_ObjectCategories"))
    kept = [(path, name) for path, name in zip(paths, names, strict=True) if name != "257.clutter"]
    classes = sorted({name for _, name in kept})
    everything = _numbered([path for path, _ in kept], [name for _, name in kept], classes)
    return Dataset("caltech256", classes, [(everything, None)])


def _mit67(root: Path) -> Dataset:
    train = _lines("mit67", root / "TrainImages.txt")
    test = _lines("mit67", root / "TestImages.txt")
    classes = sorted({line.split("/")[0] for line in train})
    images = root / "Images"
    return Dataset("mit67", classes, [(_listed(images, train, classes), _listed(images, test, classes))])


def _sun397(root: Path) -> Dataset:
    lists = _inside(root, "Partitions")
    images = _inside(root, "SUN397")
    classes = [line.lstrip("/") for line in _lines("sun397", lists / "ClassName.txt")]

    def part(name: str, number: int) -> Labelled:
        return _listed(images, _lines("sun397", lists / f"{name}_{number:02}.txt"), classes)

    n_partitions = max(1, len(list(lists.glob("Training_[0-9][0-9].txt"))))
    numbers = range(1, n_partitions + 1)
    return Dataset(
        "sun397", classes, [(part("Training", number), part("Testing", number)) for number in numbers]
    )


def _folders(root: Path) -> Dataset:
    train_folder = _split_folder(root, "train")
    test_folder = _split_folder(root, "test") or _split_folder(root, "validation")
    if train_folder is None or test_folder is None:
        train_folder = root
        test_folder = None
    paths, names = class_folders(train_folder)
    classes = sorted(set(names))
    if len(classes) < 2:
        raise ValueError(f"{root} holds only 1 class, {classes[0]!r}; give a folder for each of two or more")
    test = None if test_folder is None else _numbered(*class_folders(test_folder), classes)
    return Dataset("folders", classes, [(_numbered(paths, names, classes), test)])


def _split_folder(root: Path, split: str) -> Path | None:
    """The folder of class folders for one split, if there is one and no doubt which."""
    named = [folder for folder in split_folders(root, IMAGES) if split_named(folder.name) == split]
    labelled = [folder for folder in named if has_class_folders(folder, IMAGES)]
    if root / split in labelled:
        return root / split
    return labelled[0] if len(labelled) == 1 else None


@dataclass(frozen=True)
class _Layout:
    """A benchmark's reader, the names that mark its download, and those that a class may have too."""

    read: Callable[[Path], Dataset]
    marks: tuple[str, ...]
    hints: tuple[str, ...] = ()


_LAYOUTS = {
    "voc2007": _Layout(_voc2007, ("VOCdevkit", "VOC2007", "ImageSets"), hints=("JPEGImages",)),
    "caltech256": _Layout(_caltech256, ("256_ObjectCategories", "257.clutter", "003.backpack")),
    "mit67": _Layout(_mit67, ("TrainImages.txt", "TestImages.txt"), hints=("Images",)),
    "sun397": _Layout(
        _sun397, ("SUN397", "Partitions/ClassName.txt", "ClassName.txt"), hints=("Partitions",)
    ),
}
