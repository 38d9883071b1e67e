"""`lasc reduce`: a linear SVM after each way of reducing the features."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

import torch
from pydantic import Field
from sklearn.base import clone
from torch import Tensor

from lasc_torch._support.environment import environment
from lasc_torch._support.progress import counted
from lasc_torch._support.seeds import seeded
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.experiments.config import Costs, Count
from lasc_torch.experiments.toml_files import Section
from lasc_torch.learning import metrics, splits
from lasc_torch.learning.estimator import as_tensor, class_numbers
from lasc_torch.reduction import LDA, MDS, PCA, TSNE, GeneticSelector, VarianceThreshold
from lasc_torch.svm.linear import LinearSVM

MethodName = Literal["variance", "genetic", "pca", "lda", "tsne", "mds"]
Share = Annotated[float, Field(ge=0, le=1)]
_FOLDS = 3


class Genetic(Section):
    population: Annotated[int, Field(ge=2, le=10_000)] = 10
    n_iter: Count = 20
    crossover: Share = 0.6
    mutation: Share = 0.05
    initial_probability: Share = 0.5
    fitness: Literal["svm", "centroid"] = "svm"


class Study(Section):
    methods: list[MethodName] = list(get_args(MethodName))
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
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
        tsne = [size for size in sizes if size <= 3] or [2]
        return self.changed(
            variance_thresholds=[], variance=sizes, pca=sizes, lda=sizes, mds=sizes, tsne=tsne
        )


@dataclass
class Findings:
    summary: dict[str, Any]
    histories: dict[str, Tensor] = field(default_factory=dict)
    scatter: tuple[Any, Any, list[str]] | None = None


def _capped(sizes: list[Any], most: int) -> list[Any]:
    return list(dict.fromkeys(min(size, most) for size in sizes))


def _reducers(study: Study, train: Tensor, n_classes: int, cost: float) -> Iterator[tuple[str, str, Any]]:
    """Each method's sweep. Sizes that the data cannot give become the largest that it can."""
    most, largest_variance = min(train.shape), float(train.var(0, correction=0).max())
    sweeps: dict[str, list[tuple[str, Any]]] = {
        "variance": [
            *(
                (f"above {t:g}", VarianceThreshold(t))
                for t in study.variance_thresholds
                if t < largest_variance
            ),
            *((f"top {n}", VarianceThreshold(n_features=n)) for n in _capped(study.variance, train.shape[1])),
        ],
        "genetic": [
            (
                f"{g.population} x {g.n_iter}, start {g.initial_probability:g}",
                GeneticSelector(**g.model_dump(), C=cost),
            )
            for g in study.genetic
        ],
        "pca": [
            (f"{n:.0%} of variance" if isinstance(n, float) else "", PCA(n)) for n in _capped(study.pca, most)
        ],
        "lda": [("", LDA(n, shrinkage="auto")) for n in _capped(study.lda, min(most, n_classes - 1))],
        "tsne": [("", TSNE(n)) for n in study.tsne],
        "mds": [("", MDS(n)) for n in _capped(study.mds, most)],
    }
    for method in dict.fromkeys(study.methods):
        for setting, reducer in sweeps[method]:
            yield method, setting, reducer.set_params(random_state=study.seed)


def run_study(
    study: Study, features: Any, names: Any, device: torch.device, progress: bool = False
) -> Findings:
    classes, labels = class_numbers(names, device)
    rows, training = (
        as_tensor(features, device),
        splits.share_of_each_class(labels, 0.6, seeded(study.seed)),
    )
    train, test, train_labels, test_labels = (
        rows[training],
        rows[~training],
        labels[training],
        labels[~training],
    )

    def classify(costs: Any, reduced: Tensor, reduced_test: Tensor) -> dict[str, Any]:
        watch = Stopwatch(device)
        with watch("svm_seconds"):
            svm = LinearSVM(costs, n_folds=_FOLDS, random_state=study.seed).fit(reduced, train_labels)
        counts = metrics.confusion(test_labels, svm.predict(reduced_test), len(classes))
        return {"dimensions": reduced.shape[1], "C": svm.C_, **metrics.accuracies(counts), **watch.seconds}

    grid = [classify(cost, train, test) for cost in study.C]
    baseline = {"method": "baseline", "setting": "", "seconds": 0.0, **classify(study.C, train, test)}
    summary = {"n_train": len(train), "n_test": len(test), "n_classes": len(classes), "baseline_grid": grid}
    results = [baseline]
    findings = Findings(summary | {"results": results, "config": study.model_dump(), **environment(device)})
    jobs = [[job] for job in _reducers(study, train, len(classes), baseline["C"])]
    for [(method, setting, blank)] in counted(jobs, "Reducing", len(jobs), progress):
        reducer, watch = clone(blank), Stopwatch(device)
        with watch("seconds"):
            if study.joint_embedding and method in ("tsne", "mds"):
                setting, together = "joint: saw the test rows", reducer.fit_transform(rows)
                reduced = together[training], together[~training]
            else:
                reduced = reducer.fit_transform(train, train_labels), reducer.transform(test)
        # LDA and the embeddings change the scale that the grid was made for.
        costs = [*study.C, 10 * max(study.C)] if method in ("lda", "tsne") else study.C
        results.append({"method": method, "setting": setting, **watch.seconds, **classify(costs, *reduced)})
        if method == "genetic":
            findings.histories[setting] = reducer.history_
        if method == "tsne" and reducer.n_components == 2:
            findings.scatter = (reduced[0].cpu().numpy(), train_labels.cpu().numpy(), classes.tolist())
    return findings
