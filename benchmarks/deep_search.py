"""Which layer, scales and settings let LASC beat average pooling. Uses scene15's training images alone."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks import deep_features as deep
from benchmarks.timing import Row, Setup
from lasc_torch.ops.normalize import normalize_code

SCALES = ((256,), (192, 256, 384))
DICTIONARIES = ((32, 32), (8, 128))
NORMALISATIONS = ((1.0, 1.0), (1.0, 0.5), (1.0, 0.0), (0.5, 0.0))


def _validation_accuracy(codes: Tensor, labels: Tensor, train: Tensor) -> float:
    svm = lt.LinearSVM(10.0 if codes.shape[1] > 512 else (1.0, 10.0, 100.0)).fit(codes[train], labels[train])
    return deep.class_accuracy(labels[~train], svm.predict(codes[~train]))


def run(setup: Setup) -> Iterator[Row]:
    folder = setup.data / "scene15/train"
    labels = deep.class_numbers(folder, setup.device)
    splits = {f"{n} a class": deep.first_of_each_class(labels, n) for n in (10, 50)}
    for layer, sizes in itertools.product(("layer4", "layer3"), SCALES):
        tokens, features = (
            deep.resnet18_tokens(folder, layer, sizes, setup.device),
            {"layer": layer, "sizes": sizes},
        )
        means = deep.average_pooling(tokens)
        baseline = {name: _validation_accuracy(means, labels, train) for name, train in splits.items()}
        yield features | {"encoder": "average"} | baseline
        for m, p in DICTIONARIES:
            results: dict[tuple, Row] = {}
            for name, train in splits.items():
                encoder = lt.LASC(tokens.shape[2], m, p).to(setup.device)
                pooled = encoder.fit(tokens[train], max_samples=40_000, kmeans="torch").pool(tokens)
                variances = encoder.dictionary.variances
                unwhiten = torch.stack(
                    [(variances / variances.mean(1, True)).sqrt(), torch.ones_like(variances)], 1
                )
                for whiten, n_orders, norm in itertools.product((True, False), (1, 2), NORMALISATIONS):
                    codes = normalize_code(
                        (pooled if whiten else pooled * unwhiten)[..., :n_orders, :], *norm
                    )
                    accuracy = _validation_accuracy(codes, labels, train)
                    results.setdefault((whiten, n_orders, *norm), {})[name] = accuracy
            for key, accuracies in results.items():
                settings = dict(zip(("whiten", "orders", "power", "block_norm"), key, strict=True))
                yield features | {"encoder": f"LASC {m} x {p}"} | settings | accuracies
