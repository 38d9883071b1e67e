"""From a data set and a config to training and test images."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from lasc_torch._support.seeds import seeded
from lasc_torch.data.layouts import Dataset, Labelled, missing
from lasc_torch.experiments.config import Data
from lasc_torch.learning.splits import places_in_class, share_of_each_class


@dataclass
class Split:
    train_per_class: int | None
    seed: int
    train: Labelled
    test: Labelled


def _parted(images: Labelled, chosen: np.ndarray) -> tuple[Labelled, Labelled]:
    return images.select(np.flatnonzero(chosen)), images.select(np.flatnonzero(~chosen))


def _take(images: Labelled, count: int, seed: int | None) -> tuple[Labelled, Labelled]:
    """`count` of each class, and the rest. With no seed, the first `count` as listed."""
    if images.labels.ndim > 1:
        raise ValueError("images with several labels cannot be counted by class; drop the per-class keys")
    if seed is not None:
        return _parted(images, places_in_class(torch.tensor(images.labels), seeded(seed))[0].numpy() < count)
    order = np.argsort(images.labels, kind="stable")
    places = np.argsort(order) - np.searchsorted(images.labels[order], images.labels)
    return _parted(images, places < count)


def _halves(images: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    classes = images.labels if images.labels.ndim == 1 else images.labels.argmax(1)
    return _parted(images, share_of_each_class(torch.tensor(classes), 0.5, seeded(seed)).numpy())


def _require(dataset: Dataset, pool: Labelled, least: int) -> None:
    if pool.labels.ndim == 1:
        sizes = np.bincount(pool.labels, minlength=len(dataset.classes))
        if sizes.min() < least:
            raise ValueError(
                f"the class {dataset.classes[sizes.argmin()]!r} has {sizes.min()} images to draw on and the "
                f"protocol needs {least}; lower data.train_per_class with --set"
            )


def splits(dataset: Dataset, data: Data, first_seed: int) -> Iterator[Split]:
    """With no count and no given split, half of each class trains."""
    official = dataset.name == "sun397"
    if official and data.repeats > len(dataset.partitions):
        raise missing(
            "sun397", f"{data.repeats} partitions are asked for and {len(dataset.partitions)} are there"
        )
    counts: list[int | None] = list(data.train_per_class) or [None]
    for count in counts:
        for repeat in range(data.repeats):
            seed = first_seed + repeat
            pool, test = dataset.partitions[repeat % len(dataset.partitions)]
            if data.reserve and test is None:
                # The same part in every repeat and every config, so no choice ever sees the rest.
                _require(dataset, pool, data.reserve + 1)
                pool, test = _take(pool, data.reserve, 0)
            test = None if data.validation else test
            _require(dataset, pool, (count or 1) + (test is None))
            if count:
                train, rest = _take(pool, count, None if official else seed)
            else:
                train, rest = _halves(pool, seed) if test is None else (pool, pool)
            test = test or rest
            if data.test_per_class:
                test = _take(test, data.test_per_class, seed)[0]
            yield Split(count, seed, train, test)
