"""From the outcomes of all splits to the rows of `results.json`."""

import statistics
from collections import defaultdict
from typing import Any

import torch

from lasc_torch.experiments.config import Config
from lasc_torch.experiments.split_run import Outcome
from lasc_torch.learning import metrics
from lasc_torch.svm.problems import winning_classes


def best_by_name(outcomes: list[Outcome]) -> list[Outcome]:
    """Of a split's variants that differ only in searched settings, the best by cross-validation."""
    rivals = defaultdict(list)
    for outcome in outcomes:
        rivals[outcome.name].append(outcome)
    return [max(group, key=lambda outcome: outcome.cv_score) for group in rivals.values()]


def result_rows(
    outcomes_by_split: list[list[Outcome]], config: Config, n_classes: int
) -> list[dict[str, Any]]:
    """A row for each variant and training size, which averages the repeats.

    Args:
        outcomes_by_split: What `best_by_name` gave for each split. The splits come size by size, and
            within a size repeat by repeat.
        config: The run's config.
        n_classes: The number of classes.

    Returns:
        The rows, variant by variant.
    """
    n_repeats = config.data.repeats
    rows = []
    for outcomes in zip(*outcomes_by_split, strict=True):
        published = outcomes[0].method.published
        # A preset leaves out the streams that do not help, so its size can differ among splits.
        code_size = max(outcome.code_size for outcome in outcomes)
        for size_number, start in enumerate(range(0, len(outcomes), n_repeats)):
            figure = published[size_number] / 100 if published else None
            rows.append(_row(outcomes[start : start + n_repeats], n_classes, code_size, figure))
    return rows


def _row(
    repeats: tuple[Outcome, ...], n_classes: int, code_size: int, published: float | None
) -> dict[str, Any]:
    first = repeats[0]
    measured = [_measures(outcome, n_classes) for outcome in repeats]
    metric = "mean_class_accuracy" if "accuracy" in measured[0] else "mean_average_precision"
    values = [measures[metric] for measures in measured]
    means = {name: statistics.fmean(measures[name] for measures in measured) for name in measured[0]}
    return {
        "name": first.name,
        "method": first.method.name,
        **first.swept,
        "train_per_class": first.split.train_per_class,
        "code_size": code_size,
        "metric": metric,
        **means,
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
        "interval": metrics.half_interval(values),
        "published": published,
        "settings": first.settings,
        "splits": [
            {"seed": outcome.split.seed, metric: value, "C": outcome.C, "chosen": outcome.chosen}
            for outcome, value in zip(repeats, values, strict=True)
        ],
    }


def _measures(outcome: Outcome, n_classes: int) -> dict[str, float]:
    truth = torch.tensor(outcome.split.test.labels)
    scores = outcome.scores.T
    if truth.ndim == 1:
        return metrics.accuracies(truth, winning_classes(scores), n_classes)
    # In VOC a 0 marks a "difficult" image, which is left out for that class.
    return {"mean_average_precision": metrics.mean_average_precision(scores, truth.T > 0, truth.T != 0)}
