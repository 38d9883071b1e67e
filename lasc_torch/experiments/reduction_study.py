"""`lasc reduce`: a linear SVM after each way of reducing the features."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from pydantic import Field
from sklearn.base import clone
from torch import Tensor

from lasc_torch._support.environment import environment
from lasc_torch._support.progress import each_counted
from lasc_torch._support.seeds import seeded
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.data.tables.labelled import LabelledRows
from lasc_torch.experiments.config import Costs, Count
from lasc_torch.experiments.toml_files import Section
from lasc_torch.learning import metrics, splits
from lasc_torch.learning.copies import is_original, originals_of_rows
from lasc_torch.learning.estimator import as_numpy, as_tensor, class_numbers
from lasc_torch.learning.shards import Shards
from lasc_torch.reduction import LDA, MDS, PCA, TSNE, GeneticSelector, VarianceThreshold
from lasc_torch.svm.linear import LinearSVM

MethodName = Literal["variance", "genetic", "pca", "lda", "tsne", "mds"]
Share = Annotated[float, Field(ge=0, le=1)]
Result = dict[str, Any]

_FOLDS = 3
_TRAINING_SHARE = 0.6
_MEASURES = ("accuracy", "mean_class_accuracy", "macro_f1")


class Genetic(Section):
    """One run of `GeneticSelector`, under the names of its arguments."""

    population: Annotated[int, Field(ge=2, le=10_000)] = 10
    n_iter: Count = 20
    crossover: Share = 0.6
    mutation: Share = 0.05
    initial_probability: Share = 0.5
    fitness: Literal["svm", "centroid"] = "svm"


class Study(Section):
    """A config of `lasc reduce`. Under each method's name is its sweep: the sizes to try."""

    methods: list[MethodName] = list(get_args(MethodName))
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    C: Costs = [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
    joint_embedding: bool = False
    variance_thresholds: list[Annotated[float, Field(ge=0)]] = []
    variance: list[Count] = []
    genetic: list[Genetic] = []
    pca: list[Count | Share] = []
    lda: list[Count] = []
    tsne: list[Annotated[int, Field(ge=1, le=3)]] = []
    mds: list[Count] = []

    def with_sizes(self, sizes: list[int]) -> "Study":
        """The same study with these sizes for every method that takes one."""
        tsne = [size for size in sizes if size <= 3] or [2]
        return self.changed(
            variance_thresholds=[], variance=sizes, pca=sizes, lda=sizes, mds=sizes, tsne=tsne
        )


@dataclass
class Findings:
    """What a study found.

    Attributes:
        summary: What `results.json` holds. The first of its `"results"` is the baseline.
        histories: Each genetic run's `history_` on every split, by its setting.
        scatter: The first split's training rows in a 2-d t-SNE, their class numbers and the classes.
    """

    summary: dict[str, Any]
    histories: dict[str, list[Tensor]] = field(default_factory=dict)
    scatter: tuple[Any, Any, list[str]] | None = None


class _Trial(NamedTuple):
    method: str
    setting: str
    reducer: Any

    @property
    def key(self) -> tuple[Any, ...]:
        """What tells it from the other trials, and is the same on every split."""
        return self.method, self.setting, getattr(self.reducer, "n_components", None)


class _Split:
    """The rows, split by class into training and test rows, and the SVM that judges a reduction of them."""

    def __init__(
        self, rows: Tensor, labels: Tensor, n_classes: int, seed: int, groups: Tensor | None, given: Any
    ) -> None:
        self.rows = rows
        self.n_classes = n_classes
        self.seed = seed
        if given is None:
            self.is_training = splits.share_of_each_class(labels, _TRAINING_SHARE, seeded(seed), groups)
        else:
            self.is_training = torch.from_numpy(given).to(rows.device)
        of_training = None if groups is None else groups[self.is_training.cpu()]
        self.train_groups = None if of_training is None or len(of_training.unique()) < 2 else of_training
        self.train, self.test = self.parts(rows)
        self.train_labels, self.test_labels = self.parts(labels)

    def parts(self, of_each_row: Tensor) -> tuple[Tensor, Tensor]:
        return of_each_row[self.is_training], of_each_row[~self.is_training]

    def reduce(self, reducer: Any, jointly: bool) -> tuple[Tensor, Tensor]:
        if jointly:
            return self.parts(reducer.fit_transform(self.rows))
        return reducer.fit_transform(self.train, self.train_labels), reducer.transform(self.test)

    def classify(self, costs: float | list[float], train: Tensor, test: Tensor) -> Result:
        watch = Stopwatch(train.device)
        with watch("svm_seconds"):
            svm = LinearSVM(costs, n_folds=_FOLDS, random_state=self.seed)
            svm.fit(train, self.train_labels, groups=self.train_groups)
        figures = metrics.accuracies(self.test_labels, svm.predict(test), self.n_classes)
        return {"dimensions": train.shape[1], "C": svm.C_, **figures, **watch.seconds}


def run_study(study: Study, table: LabelledRows, device: torch.device, progress: bool = False) -> Findings:
    """Classify the rows as they are, and after every reduction that the study lists, on each of its splits.

    Args:
        study: The sweeps.
        table: The rows. A group, or a row and its copies, stay on one side of every random split.
        device: Where to compute.
        progress: Show a bar on standard error.

    Returns:
        The results, and what the report plots besides.
    """
    classes, labels = class_numbers(table.labels, device)
    rows = as_tensor(table.features, device)
    groups = _groups(table, rows)
    findings = Findings({})
    results: dict[tuple[Any, ...], list[Result]] = defaultdict(list)
    grids = []
    for seed in range(study.seed, study.seed + study.repeats):
        split = _Split(rows, labels, len(classes), seed, groups, table.is_training)
        unreduced = split.classify(study.C, split.train, split.test)
        results[()].append({"method": "baseline", "setting": "", "seconds": 0.0, **unreduced})
        grids.append([split.classify(cost, split.train, split.test) for cost in study.C])
        for trial in each_counted(_trials(study, split, unreduced["C"]), "Reducing", progress):
            reducer = clone(trial.reducer).set_params(random_state=seed)
            result, train = _tried(study, split, trial._replace(reducer=reducer))
            results[trial.key].append(result)
            if trial.method == "genetic":
                findings.histories.setdefault(trial.setting, []).append(reducer.history_)
            if trial.method == "tsne" and reducer.n_components == 2 and seed == study.seed:
                findings.scatter = as_numpy(train), as_numpy(split.train_labels), classes.tolist()
    findings.summary = {
        "n_train": len(split.train),
        "n_test": len(split.test),
        "n_classes": len(classes),
        **table.facts,
        "baseline_grid": [_averaged(list(repeats)) for repeats in zip(*grids, strict=True)],
        "results": list(map(_averaged, results.values())),
        "config": study.model_dump(),
        **environment(device),
    }
    return findings


def _groups(table: LabelledRows, rows: Tensor) -> Tensor | None:
    """A number for each row that it shares with its group and its copies, or None if all stand alone."""
    originals = originals_of_rows(Shards([rows], rows.device))
    if table.groups is None and is_original(originals).all():
        return None
    groups = splits.joined_groups(table.groups or range(len(rows)), originals)
    for label in np.unique(table.labels).tolist() if table.is_training is None else ():
        if len(np.unique(groups[table.labels == label])) == 1:
            raise ValueError(
                f"the rows of the class {label!r} are all one group's or copies of one, so none can be "
                "held out; add others, or give --group-column none"
            )
    return torch.from_numpy(groups)


def _tried(study: Study, split: _Split, trial: _Trial) -> tuple[Result, Tensor]:
    """Fit the trial's reducer, and give its result and the reduced training rows."""
    method, setting, reducer = trial
    jointly = study.joint_embedding and method in ("tsne", "mds")
    if jointly:
        setting = "joint: saw the test rows"
    watch = Stopwatch(split.rows.device)
    with watch("seconds"):
        train, test = split.reduce(reducer, jointly)
    # LDA and t-SNE change the scale that the grid was made for.
    costs = [*study.C, 10 * max(study.C)] if method in ("lda", "tsne") else study.C
    return {
        "method": method,
        "setting": setting,
        **watch.seconds,
        **split.classify(costs, train, test),
    }, train


def _averaged(repeats: list[Result]) -> Result:
    """One result from a trial's on each split: means, the median C, and half of each measure's interval."""
    columns = {name: [result[name] for result in repeats] for name in repeats[0]}
    numbers = columns.keys() - {"method", "setting"}
    return {
        **repeats[0],
        **{name: statistics.fmean(columns[name]) for name in numbers},
        "dimensions": round(statistics.fmean(columns["dimensions"])),
        "C": statistics.median_low(columns["C"]),
        "intervals": {name: metrics.half_interval(columns[name]) for name in _MEASURES},
    }


def _trials(study: Study, split: _Split, cost: float) -> list[_Trial]:
    """The sweeps of the study's methods, in its order."""
    trials = {trial.key: trial for trial in _all_trials(study, split, cost)}.values()
    return [trial for method in dict.fromkeys(study.methods) for trial in trials if trial.method == method]


def _all_trials(study: Study, split: _Split, cost: float) -> Iterator[_Trial]:
    """Every sweep. Sizes that the data cannot give become the largest that it can."""
    dim = split.train.shape[1]
    most_rank = min(split.train.shape)
    largest_variance = float(split.train.var(0, correction=0).max())
    for threshold in study.variance_thresholds:
        if threshold < largest_variance:
            yield _Trial("variance", f"above {threshold:g}", VarianceThreshold(threshold))
    for size in _capped(study.variance, dim):
        yield _Trial("variance", f"top {size}", VarianceThreshold(n_features=size))
    for run in study.genetic:
        others = run.model_dump(include={"crossover", "mutation", "fitness"}, exclude_defaults=True)
        setting = f"{run.population} x {run.n_iter}, start {run.initial_probability:g}"
        setting += "".join(f", {name} {value}" for name, value in others.items())
        yield _Trial("genetic", setting, GeneticSelector(**run.model_dump(), C=cost))
    for size in _capped(study.pca, most_rank):
        yield _Trial("pca", f"{100 * size:g}% of variance" if isinstance(size, float) else "", PCA(size))
    for size in _capped(study.lda, min(most_rank, split.n_classes - 1)):
        yield _Trial("lda", "", LDA(size, shrinkage="auto"))
    for size in study.tsne:
        yield _Trial("tsne", "", TSNE(size))
    for size in _capped(study.mds, most_rank):
        yield _Trial("mds", "", MDS(size))


def _capped(sizes: list[Any], most: int) -> list[Any]:
    return list(dict.fromkeys(min(size, most) for size in sizes))
