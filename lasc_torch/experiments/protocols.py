"""From a data set and a config to training and test images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from lasc_torch._support.seeds import seeded
from lasc_torch.experiments.config import Data
from lasc_torch.experiments.layouts import Dataset, Labelled, missing
from lasc_torch.learning.splits import places_in_class, share_of_each_class

# The same in every repeat and every config, so that no choice ever sees the images that are not reserved.
_RESERVE_SEED = 0


@dataclass
class Split:
    """One draw of images to train on and to score, and the seed of all that is random in its run."""

    train_per_class: int | None
    seed: int
    train: Labelled
    test: Labelled

    def without_copies(self, digests: Mapping[Path, str]) -> "Split":
        """The same split, in which no test image is a copy of a training image or of another test image."""
        seen = {digests[path] for path in self.train.paths}
        places = {
            digests[path]: place for place, path in enumerate(self.test.paths) if digests[path] not in seen
        }
        if not places:
            raise ValueError("every test image is a copy of a training image; add images that differ")
        return replace(self, test=self.test.select(sorted(places.values())))


def splits(dataset: Dataset, data: Data, first_seed: int) -> Iterator[Split]:
    """The protocol's splits, size by size, and within a size repeat by repeat."""
    n_partitions = len(dataset.partitions)
    if _has_official_order(dataset) and data.repeats > n_partitions:
        raise missing(dataset.name, f"{data.repeats} partitions are asked for and {n_partitions} are there")
    sizes: list[int | None] = list(data.train_per_class) or [None]
    for size in sizes:
        for repeat in range(data.repeats):
            yield _split(dataset, data, size, repeat, first_seed + repeat)


def _split(dataset: Dataset, data: Data, train_per_class: int | None, repeat: int, seed: int) -> Split:
    pool, test = dataset.partitions[repeat % len(dataset.partitions)]
    if data.validation:
        pool, test = dataset.validation or (pool, test)
    if data.reserve and test is None:
        _require_class_size(dataset, pool, data.reserve + 1)
        pool, test = _take_per_class(pool, data.reserve, _RESERVE_SEED)
    if data.validation and dataset.validation is None:
        test = None
    n_to_test = 1 if test is None else 0
    _require_class_size(dataset, pool, (train_per_class or 1) + n_to_test)
    if train_per_class:
        train, rest = _take_per_class(pool, train_per_class, None if _has_official_order(dataset) else seed)
        test = rest if test is None else test
    elif test is None:
        train, test = _halves(pool, seed)
    else:
        train = pool
    if data.test_per_class:
        test, _ = _take_per_class(test, data.test_per_class, seed)
    return Split(train_per_class, seed, train, test)


def _has_official_order(dataset: Dataset) -> bool:
    """Whether each repeat has a list of its own, whose first images make the smaller training sets."""
    return dataset.name == "sun397"


def _take_per_class(images: Labelled, count: int, seed: int | None) -> tuple[Labelled, Labelled]:
    """`count` random images of each class, and the rest. With no seed, the first `count` as listed."""
    if images.labels.ndim > 1:
        raise ValueError("images with several labels cannot be counted by class; drop the per-class keys")
    if seed is None:
        order = np.argsort(images.labels, kind="stable")
        class_starts = np.searchsorted(images.labels[order], images.labels)
        places = np.argsort(order) - class_starts
    else:
        places = places_in_class(torch.tensor(images.labels), seeded(seed))[0].numpy()
    return _chosen_and_rest(images, places < count)


def _halves(images: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    classes = images.labels if images.labels.ndim == 1 else images.labels.argmax(1)
    return _chosen_and_rest(images, share_of_each_class(torch.tensor(classes), 0.5, seeded(seed)).numpy())


def _chosen_and_rest(images: Labelled, is_chosen: np.ndarray) -> tuple[Labelled, Labelled]:
    return images.select(np.flatnonzero(is_chosen)), images.select(np.flatnonzero(~is_chosen))


def _require_class_size(dataset: Dataset, pool: Labelled, least: int) -> None:
    if pool.labels.ndim > 1:
        return
    sizes = np.bincount(pool.labels, minlength=len(dataset.classes))
    if sizes.min() < least:
        raise ValueError(
            f"the class {dataset.classes[sizes.argmin()]!r} has {sizes.min()} images to draw on and the "
            f"protocol needs {least}; lower data.train_per_class with --set"
        )
