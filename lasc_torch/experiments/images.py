"""Checking a run's images before the long work. Each process opens only its own share of them."""

import os
from pathlib import Path

import torch

from lasc_torch._support import distributed
from lasc_torch._support.files import require_outside
from lasc_torch.data.faults import InputsError
from lasc_torch.data.images.loading import find_unreadable
from lasc_torch.experiments import layouts, protocols
from lasc_torch.experiments.cache import file_digest
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.protocols import Split
from lasc_torch.pipeline.pictures import Pictures

_MOST_MORE_BLANK = 0.25


def require_out_beside_images(dataset: layouts.Dataset, out: Path) -> None:
    """Refuse an `out` among the images, where the next run would take its plots for a class."""
    parts = [part for partition in dataset.partitions for part in partition if part and part.paths]
    require_outside(out, {Path(os.path.commonpath(part.paths)) for part in parts})


def images_of(splits: list[Split]) -> list[Path]:
    """Every image that any of the splits uses, once."""
    return sorted({path for split in splits for path in (*split.train.paths, *split.test.paths)})


def complete_splits(dataset: layouts.Dataset, config: Config) -> list[Split]:
    """The config's splits. If an image is missing, the error says where to get it."""
    splits = list(protocols.splits(dataset, config.data, config.seed))
    paths = images_of(splits)
    is_there = distributed.gathered([path.exists() for path in distributed.my_share(paths)])
    absent = [path for path, exists in zip(paths, is_there, strict=True) if not exists]
    if absent:
        raise layouts.missing(
            dataset.name, f"{len(absent):,} of {len(paths):,} images are missing, such as {absent[0]}"
        )
    return splits


def readable_splits(dataset: layouts.Dataset, config: Config) -> tuple[list[Split], list[str]]:
    """The config's splits of the images that can be read, and the fault of each that cannot."""
    skipped: dict[Path, str] = {}
    # Dropping an image changes the draw, which may bring in another bad one.
    while True:
        splits = list(protocols.splits(dataset.without(set(skipped)), config.data, config.seed))
        faults = _faults(images_of(splits), config)
        if not faults:
            return splits, list(skipped.values())
        skipped |= faults


def _faults(paths: list[Path], config: Config) -> dict[Path, str]:
    mine = distributed.my_share(paths)
    my_faults = find_unreadable(mine, value_range=config.features.value_range, bands=config.features.bands)
    faults = distributed.gathered([my_faults.get(place) for place in range(len(mine))])
    return {path: fault for path, fault in zip(paths, faults, strict=True) if fault}


def digests_of(paths: list[Path]) -> list[str]:
    """A hash of each file's bytes."""
    return distributed.gathered([file_digest(path) for path in distributed.my_share(paths)])


def surveyed(splits: list[Split], config: Config, device: torch.device) -> Pictures:
    """All images, with one range for all splits, which is learnt from their training images."""
    paths = images_of(splits)
    training_paths = {path for split in splits for path in split.train.paths}
    pictures = Pictures(paths, config.features.image_settings())
    pictures.survey([place for place, path in enumerate(paths) if path in training_paths], device)
    return pictures


def check_exposure(job: Job, splits: list[Split]) -> None:
    """Refuse a run whose figures would mean nothing. A few blank images are part of a benchmark."""
    features = job.variants_on(splits[0])[0].features
    training_paths = {path for split in splits for path in split.train.paths}
    test = job.source([path for path in images_of(splits) if path not in training_paths], features)
    train = job.source(sorted(training_paths), features)
    test.exposure = train.take_as_training()
    blanks = test.blanks()
    if len(blanks) > len(test) * (len(train.blanks()) / len(train) + _MOST_MORE_BLANK):
        remedy = f"{len(blanks):,} of {len(test):,} test images are so, unlike the training images."
        raise InputsError.among(test.images, blanks, remedy)
