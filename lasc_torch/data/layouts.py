"""The benchmarks' downloads as they unpack, and plain class folders."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.folders import class_folders

VOC_CLASSES = [
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]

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
    paths: list[Path]
    labels: NDArray[Any]
    """Class numbers or, with several labels an image, `(images, classes)` of 1, -1 and 0 for "difficult"."""

    def select(self, places: Iterable[int]) -> "Labelled":
        places = list(places)
        return Labelled([self.paths[i] for i in places], self.labels[places])


@dataclass
class Dataset:
    name: str
    classes: list[str]
    partitions: list[tuple[Labelled, Labelled | None]]
    """Each a training part and, where the split is given, its test part."""

    def without(self, paths: set[Path]) -> "Dataset":
        def kept(part: Labelled) -> Labelled:
            return part.select(i for i, path in enumerate(part.paths) if path not in paths)

        return replace(self, partitions=[(kept(a), b and kept(b)) for a, b in self.partitions])


def missing(name: str, what: str) -> FileNotFoundError:
    remedy = f"; unpack {SOURCES[name]} there" if name in SOURCES else ""
    return FileNotFoundError(f"{name}: {what}{remedy}")


def _lines(name: str, file: Path) -> list[str]:
    if not file.is_file():
        raise missing(name, f"there is no {file}")
    return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]


def _inside(root: Path, *folders: str) -> Path:
    """`root`, or as far below it along `folders` as exists, so that any level may be given."""
    for folder in folders:
        root = root / folder if (root / folder).is_dir() else root
    return root


def _numbered(paths: list[Path], names: list[str], classes: list[str]) -> Labelled:
    numbers = {name: i for i, name in enumerate(classes)}
    if unknown := sorted(set(names) - numbers.keys()):
        raise ValueError(f"the class {unknown[0]!r} has test images but is not a training class")
    return Labelled(paths, np.array([numbers[name] for name in names]))


def _listed(images: Path, lines: list[str], classes: list[str]) -> Labelled:
    """From lines such as `/w/waterfall/block/x.jpg`, whose whole folder is the class."""
    files = [PurePosixPath(line.lstrip("/")) for line in lines]
    return _numbered([images / file for file in files], [str(file.parent) for file in files], classes)


def _voc2007(root: Path) -> Dataset:
    root = _inside(root, "VOCdevkit", "VOC2007")

    def part(name: str) -> Labelled:
        lists = root / "ImageSets" / "Main"
        ids = _lines("voc2007", lists / f"{name}.txt")
        columns = []
        for label in VOC_CLASSES:
            marks = dict(line.split() for line in _lines("voc2007", lists / f"{label}_{name}.txt"))
            if absent := [i for i in ids if i not in marks]:
                raise missing("voc2007", f"{label}_{name}.txt has no line for image {absent[0]}")
            columns.append([int(marks[i]) for i in ids])
        return Labelled([root / "JPEGImages" / f"{i}.jpg" for i in ids], np.array(columns).T)

    return Dataset("voc2007", list(VOC_CLASSES), [(part("trainval"), part("test"))])


def _caltech256(root: Path) -> Dataset:
    paths, names = class_folders(_inside(root, "256_ObjectCategories"))
    kept = [(path, name) for path, name in zip(paths, names, strict=True) if name != "257.clutter"]
    classes = sorted({name for _, name in kept})
    everything = _numbered([path for path, _ in kept], [name for _, name in kept], classes)
    return Dataset("caltech256", classes, [(everything, None)])


def _mit67(root: Path) -> Dataset:
    train, test = (_lines("mit67", root / f"{name}Images.txt") for name in ("Train", "Test"))
    classes, images = sorted({line.split("/")[0] for line in train}), root / "Images"
    return Dataset("mit67", classes, [(_listed(images, train, classes), _listed(images, test, classes))])


def _sun397(root: Path) -> Dataset:
    lists, images = _inside(root, "Partitions"), _inside(root, "SUN397")
    classes = [line.lstrip("/") for line in _lines("sun397", lists / "ClassName.txt")]

    def part(name: str, number: int) -> Labelled:
        return _listed(images, _lines("sun397", lists / f"{name}_{number:02}.txt"), classes)

    count = max(1, len(list(lists.glob("Training_[0-9][0-9].txt"))))
    return Dataset(
        "sun397", classes, [(part("Training", i), part("Testing", i)) for i in range(1, count + 1)]
    )


def _folders(root: Path) -> Dataset:
    given = (root / "train").is_dir() and (root / "test").is_dir()
    paths, names = class_folders(root / "train" if given else root)
    if len(classes := sorted(set(names))) < 2:
        raise ValueError(f"{root} holds only 1 class, {classes[0]!r}; give a folder for each of two or more")
    test = _numbered(*class_folders(root / "test"), classes) if given else None
    return Dataset("folders", classes, [(_numbered(paths, names, classes), test)])


# Each reader, with names that mark a folder as that download.
_READERS: dict[str, tuple[Callable[[Path], Dataset], tuple[str, ...]]] = {
    "voc2007": (_voc2007, ("VOCdevkit", "VOC2007", "ImageSets", "JPEGImages")),
    "caltech256": (_caltech256, ("256_ObjectCategories", "257.clutter", "003.backpack")),
    "mit67": (_mit67, ("Images", "TrainImages.txt", "TestImages.txt")),
    "sun397": (_sun397, ("SUN397", "Partitions", "ClassName.txt")),
}


def read_dataset(root: Path, expected: str) -> Dataset:
    """Whichever benchmark lies in `root`, or else its class folders. Images are not opened."""
    for name in sorted(_READERS, key=lambda name: name != expected):
        read, marks = _READERS[name]
        if any((root / mark).exists() for mark in marks):
            return read(root)
    try:
        return _folders(root)
    except (ValueError, FileNotFoundError) as error:
        if expected in SOURCES:
            raise missing(
                expected, f"{root} holds neither this benchmark nor class folders ({error})"
            ) from error
        raise
