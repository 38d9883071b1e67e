"""`lasc run`: check everything, run each split, and report."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.environment import environment
from lasc_torch._support.files import require_writable
from lasc_torch._support.resources import require_disk
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.data import layouts
from lasc_torch.data.loading import find_unreadable, require_readable
from lasc_torch.encoders.base import with_settings
from lasc_torch.encoders.lasc import PROXIMITIES
from lasc_torch.experiments import protocols, report
from lasc_torch.experiments.cache import Cache, file_digest
from lasc_torch.experiments.config import Config, Variant
from lasc_torch.experiments.protocols import Split
from lasc_torch.experiments.stages import Job, SplitRun
from lasc_torch.learning import metrics
from lasc_torch.svm.linear import winning_classes

Outcome = tuple[Variant, dict[str, Tensor]]
_N_CLASSES = {"voc2007": 20, "caltech256": 256, "mit67": 67, "sun397": 397}


def _images(splits: list[Split]) -> list[Path]:
    return sorted({path for split in splits for path in (*split.train.paths, *split.test.paths)})


def _checked_splits(dataset: layouts.Dataset, config: Config, skip: bool) -> tuple[list[Split], list[str]]:
    """The splits, and what was skipped to make them."""
    skipped: dict[Path, str] = {}
    while True:
        splits = list(protocols.splits(dataset.without(set(skipped)), config.data, config.seed))
        paths = _images(splits)
        if not skip:
            if absent := [path for path in paths if not path.exists()]:
                what = f"{len(absent):,} of {len(paths):,} images are missing, such as {absent[0]}"
                raise layouts.missing(dataset.name, what)
            require_readable(paths)
        # Dropping an image changes the draw, which may bring in another bad one.
        if not (faults := find_unreadable(paths)):
            return splits, list(skipped.values())
        skipped |= {paths[i]: fault for i, fault in faults.items()}


def measure(scores: Tensor, split: Split, n_classes: int) -> dict[str, float]:
    truth = torch.tensor(split.test.labels)
    if truth.ndim == 2:
        return {"mean_average_precision": metrics.mean_average_precision(scores.T, truth.T > 0, truth.T != 0)}
    return metrics.accuracies(metrics.confusion(truth, winning_classes(scores.T), n_classes))


def _chosen(variants: list[Variant], results: list[dict[str, Tensor]]) -> dict[str, Outcome]:
    """Of variants that differ only in searched settings, the best by cross-validation."""
    best: dict[str, Outcome] = {}
    for variant, result in zip(variants, results, strict=True):
        if variant.name not in best or result["cv_score"] > best[variant.name][1]["cv_score"]:
            best[variant.name] = variant, result
    return best


def _row(runs: list[tuple[Split, Outcome]], n_classes: int, published: float | None) -> dict[str, Any]:
    split, (variant, _) = runs[0]
    each = [measure(result["scores"], split, n_classes) for split, (_, result) in runs]
    metric = "mean_class_accuracy" if "accuracy" in each[0] else "mean_average_precision"
    values = [measured[metric] for measured in each]
    return {
        "name": variant.name,
        "method": variant.method.name,
        **variant.swept,
        "train_per_class": split.train_per_class,
        "code_size": variant.blank.out_features,
        "metric": metric,
        **{name: statistics.fmean(measured[name] for measured in each) for name in each[0]},
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
        "published": published,
        "settings": variant.blank.settings(),
        "splits": [
            {"seed": split.seed, metric: value, "C": float(result["C"]), "chosen": winner.searched}
            for value, (split, (winner, result)) in zip(values, runs, strict=True)
        ],
    }


def _proximity_maps(run: SplitRun, variant: Variant) -> dict[str, Any]:
    """Figure 5: how 50 training descriptors spread over all subspaces, under each proximity."""
    fitted = run.encoder(variant)
    values = torch.cat([bags.values for bags in run.bags(run.split.train.paths[:16], variant.features)])
    values, maps = random_rows(values[values.any(1)], 50, seeded(run.split.seed)), {}
    for proximity in PROXIMITIES:
        changes = {"proximity": proximity, "k": fitted.size, "weighting": "posterior", "shortlist": None}
        encoder: Any = with_settings(fitted, backend="torch", **changes)
        indices, scores, weights = encoder.search(values)
        closeness = scores.exp() if proximity == "residual" else weights
        title = "residual: 1 / d" if proximity == "residual" else f"{proximity}: d"
        maps[title] = torch.zeros_like(scores).scatter(1, indices, closeness).numpy(force=True)
    return maps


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
    """Writes the report into `out`. The first process returns its summary, and the others None."""
    dataset = layouts.read_dataset(data, config.data.benchmark)
    with distributed.sharing(device) as device:
        watch, cache = Stopwatch(device), Cache(out / "cache")
        require_writable(out / "report.md")
        announce = announce if distributed.is_first() else None
        with watch("checking images"):
            splits, skipped = _checked_splits(dataset, config, skip_unreadable)
            digests = {path: file_digest(path) for path in _images(splits)}
        job = Job(config, config.variants(), digests, cache, device, watch, progress and bool(announce))
        runs = [SplitRun(job, split) for split in splits]
        needed = distributed.from_first(max(run.disk_needed() for run in runs))
        require_disk(
            "the descriptors and codes", needed, out, "give --out a larger disk, or run fewer methods"
        )
        outcomes = []
        for i, split_run in enumerate(runs):
            if announce:
                sizes = len(split_run.split.train.paths), len(split_run.split.test.paths)
                announce(
                    f"Split {i + 1} of {len(runs)}: {sizes[0]:,} images to train on, {sizes[1]:,} to score"
                )
            outcomes.append(_chosen(job.variants, split_run.run()))
        if not distributed.is_first():
            return None
        n_classes, rows = len(dataset.classes), []
        for name, (variant, _) in outcomes[0].items():
            for i, start in enumerate(range(0, len(splits), config.data.repeats)):
                repeats = [(splits[j], outcomes[j][name]) for j in range(start, start + config.data.repeats)]
                figures = variant.method.published
                rows.append(_row(repeats, n_classes, figures[i] / 100 if figures else None))
        summary = {
            "title": config.title,
            rows[0]["metric"]: rows[0][rows[0]["metric"]],
            "dataset": dataset.name,
            "n_classes": n_classes,
            "is_published_benchmark": _N_CLASSES.get(config.data.benchmark) == n_classes
            and dataset.name == config.data.benchmark,
            "results": rows,
            "skipped": skipped,
            "seconds": dict(watch.seconds),
            "processes": distributed.n_processes(),
            "config": config.model_dump(),
            **environment(device),
        }
        maps = _proximity_maps(runs[0], job.variants[0]) if config.heat_map else {}
        first_scores = next(iter(outcomes[-1].values()))[1]["scores"]
        report.write(out, summary, first_scores, torch.tensor(splits[-1].test.labels), dataset.classes, maps)
        return summary
