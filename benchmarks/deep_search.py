"""Which layer, scales and settings let LASC beat average pooling. Uses scene15's training images alone."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks import deep_features as deep
from benchmarks.timing import Row, Setup
from lasc_torch.ops.normalize import normalize_code

SCALES = ((256,), (192, 256, 384))
DICTIONARIES = ((32, 32), (8, 128))
NORMALISATIONS = ((1.0, 1.0), (1.0, 0.5), (1.0, 0.0), (0.5, 0.0))


class Variant(NamedTuple):
    whiten: bool
    orders: int
    power: float
    block_norm: float


def _validation_accuracy(codes: Tensor, labels: Tensor, train: Tensor) -> float:
    svm = lt.LinearSVM(10.0 if codes.shape[1] > 512 else (1.0, 10.0, 100.0)).fit(codes[train], labels[train])
    return deep.class_accuracy(labels[~train], svm.predict(codes[~train]))


def _variants(encoder: lt.LASC, tokens: Tensor) -> Iterator[tuple[Variant, Tensor]]:
    """The codes under every setting that needs no new pooling."""
    whitened = encoder.pool(tokens)
    variances = encoder.dictionary.variances
    first_order_scales = (variances / variances.mean(1, keepdim=True)).sqrt()
    unwhitened = whitened * torch.stack([first_order_scales, torch.ones_like(variances)], 1)
    for whiten, n_orders, (power, block_norm) in itertools.product((True, False), (1, 2), NORMALISATIONS):
        sums = (whitened if whiten else unwhitened)[..., :n_orders, :]
        yield Variant(whiten, n_orders, power, block_norm), normalize_code(sums, power, block_norm)


def run(setup: Setup) -> Iterator[Row]:
    folder = setup.data / "scene15/train"
    labels = deep.class_numbers(folder, setup.device)
    splits = {f"{n} a class": deep.first_of_each_class(labels, n) for n in (10, 50)}
    for layer, sizes in itertools.product(("layer4", "layer3"), SCALES):
        tokens = deep.resnet18_tokens(folder, layer, sizes, setup.device)
        features = {"layer": layer, "sizes": sizes}
        means = deep.average_pooling(tokens)
        baseline = {name: _validation_accuracy(means, labels, train) for name, train in splits.items()}
        yield features | {"encoder": "average"} | baseline
        for n_subspaces, subspace_dim in DICTIONARIES:
            accuracies: dict[Variant, Row] = defaultdict(dict)
            for name, train in splits.items():
                encoder = lt.LASC(tokens.shape[2], n_subspaces, subspace_dim).to(setup.device)
                encoder.fit(tokens[train], max_samples=40_000, kmeans="torch")
                for variant, codes in _variants(encoder, tokens):
                    accuracies[variant][name] = _validation_accuracy(codes, labels, train)
            for variant, row in accuracies.items():
                yield features | {"encoder": f"LASC {n_subspaces} x {subspace_dim}"} | variant._asdict() | row
