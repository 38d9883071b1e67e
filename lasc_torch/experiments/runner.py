"""`lasc run`: check everything, run each split, and report."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lasc_torch._support import distributed
from lasc_torch._support.environment import environment
from lasc_torch._support.files import require_writable
from lasc_torch._support.progress import LOG, each_counted, logging_to
from lasc_torch._support.resources import gigabytes, require_disk
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.experiments import images, layouts, report
from lasc_torch.experiments.cache import Cache
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.protocols import Split
from lasc_torch.experiments.proximities import proximity_maps
from lasc_torch.experiments.results import best_by_name, result_rows
from lasc_torch.experiments.split_run import Outcome, SplitRun

_PUBLISHED_N_CLASSES = {"voc2007": 20, "caltech256": 256, "mit67": 67, "sun397": 397}


def run(
    config: Config,
    data: Path,
    out: Path,
    device: torch.device,
    *,
    skip_unreadable: bool = False,
    progress: bool = False,
    announce: Callable[[str], None] | None = None,
) -> dict[str, Any] | None:
    """Measure a config's encoders, with the steps that `ImageClassifier` takes, and write the report.

    Args:
        config: What to measure.
        data: A benchmark as it unpacks, or class folders.
        out: The folder for the report and the cache.
        device: Where to compute. Under torchrun each process takes a GPU of its own.
        skip_unreadable: Leave out images that cannot be read, and list them in the report.
        progress: Show progress bars on standard error.
        announce: It is called with a line of text before the work, and as each split starts. Those lines
            and the progress of each stage are added to `run.log`.

    Returns:
        In the first process what `results.json` holds, and in the others None.
    """
    dataset = layouts.read_dataset(data, config.data.benchmark)
    images.require_out_beside_images(dataset, out)
    if dataset.lacks_its_test_part:
        config = config.changed(data=config.data.changed(validation=True))

    def tell(line: str) -> None:
        LOG.debug(line)
        if announce:
            announce(line)

    with distributed.sharing(device) as device:
        watch = Stopwatch(device)
        cache = Cache(out / "cache")
        require_writable(out / "report.md")
        with logging_to(_log_file(out)):
            if dataset.lacks_its_test_part and distributed.is_first():
                tell(f"{data} has no test lists, so this run trains on train and scores on val")
            with watch("checking images"):
                if skip_unreadable:
                    splits, skipped = images.readable_splits(dataset, config)
                else:
                    splits, skipped = images.complete_splits(dataset, config), []
                job = _checked_job(config, splits, cache, watch, progress)
            if dataset.name == "folders" and (config.data.validation or dataset.partitions[0][1] is None):
                splits = [split.without_copies(job.digests) for split in splits]
            runs = [SplitRun(job, split) for split in splits]
            n_bytes = distributed.from_first(max(0, *(run.disk_needed() for run in runs)))
            require_disk(
                "the descriptors and codes", n_bytes, out, "give --out a larger disk, or run fewer methods"
            )
            if n_bytes and distributed.is_first():
                tell(f"This run will take up to {gigabytes(n_bytes)} of disk in {out}")
            outcomes = _outcomes(job, runs, tell)
        if not distributed.is_first():
            return None
        summary = _summary(job, dataset, outcomes, skipped)
        maps = proximity_maps(runs[0]) if config.heat_map else {}
        report.write(out, summary, outcomes[-1][0], dataset.classes, maps)
        return summary


def _log_file(out: Path) -> logging.Handler:
    if not distributed.is_first():
        return logging.NullHandler()
    handler = logging.FileHandler(out / "run.log", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return handler


def _outcomes(job: Job, runs: list[SplitRun], tell: Callable[[str], None]) -> list[list[Outcome]]:
    """For each split its outcomes, in the order of the config's methods."""
    outcomes = []
    for number, split_run in enumerate(each_counted(runs, "Splits"), 1):
        if distributed.is_first():
            tell(f"Split {number} of {len(runs)}: {_sizes_of(split_run.split)}")
        of_split = best_by_name(split_run.run())
        outcomes.append(sorted(of_split, key=lambda outcome: job.config.method.index(outcome.method)))
    return outcomes


def _checked_job(config: Config, splits: list[Split], cache: Cache, watch: Stopwatch, progress: bool) -> Job:
    paths = images.images_of(splits)
    pictures = images.surveyed(splits, config, watch.device)
    job = Job(
        config=config,
        variants=config.variants(),
        pictures=pictures,
        digests=dict(zip(paths, images.digests_of(paths), strict=True)),
        cache=cache,
        device=watch.device,
        watch=watch,
        progress=progress and distributed.is_first(),
    )
    images.check_exposure(job, splits)
    return job


def _sizes_of(split: Split) -> str:
    return f"{len(split.train.paths):,} images to train on, {len(split.test.paths):,} to score"


def _summary(
    job: Job, dataset: layouts.Dataset, outcomes: list[list[Outcome]], skipped: list[str]
) -> dict[str, Any]:
    config = job.config
    n_classes = len(dataset.classes)
    rows = result_rows(outcomes, config, n_classes)
    metric = rows[0]["metric"]
    is_whole = _PUBLISHED_N_CLASSES.get(dataset.name) == n_classes
    other_split = None
    if config.data.validation:
        other_split = "train to val" if dataset.validation else "validation images"
    return {
        "title": f"{config.title} ({other_split})" if other_split else config.title,
        "other_split": other_split,
        metric: rows[0][metric],
        "dataset": dataset.name,
        "n_classes": n_classes,
        "is_published_benchmark": is_whole and dataset.name == config.data.benchmark,
        "results": rows,
        "skipped": skipped,
        "seconds": dict(job.watch.seconds),
        "processes": distributed.n_processes(),
        "config": config.model_dump(),
        **environment(job.device),
    }
