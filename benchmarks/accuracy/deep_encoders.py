"""Every encoder on frozen ResNet-18 tokens of 15-Scene, at the deep defaults, on the test images."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

import lasc_torch as lt
from benchmarks.harness import deep_features as deep
from benchmarks.harness.timing import Row, Setup, timed
from lasc_torch.encoders.presets import ENCODERS, build_encoder

# The three whose code is one number a word get 256 words, and the rest their defaults.
WORDS = {
    "llc": {"size": 256},
    "bag-of-words": {"size": 256},
    "sparse-coding": {"size": 128, "alpha": 0.3, "n_iter": 10},
}


def run(setup: Setup) -> Iterator[Row]:
    (train, train_labels), (test, test_labels) = deep.scene_tokens(setup)

    def fitted(name: str, tokens: Tensor) -> Callable[[Tensor], Tensor]:
        if name == "average pooling":
            return deep.average_pooling
        encoder = build_encoder(name, 512, True, **WORDS.get(name, {})).to(setup.device)
        return encoder.fit(tokens, max_samples=40_000, kmeans="torch")

    for name in ("average pooling", *setup.amount(list(ENCODERS), ["lasc"])):
        row: Row = {"encoder": name}
        for count in setup.amount((10, 100), (100,)):
            chosen = deep.first_of_each_class(train_labels, count)
            encode, fit_seconds = timed(partial(fitted, name, train[chosen]))
            codes, seconds = timed(partial(encode, test))
            svm = lt.LinearSVM((1.0, 10.0, 100.0)).fit(encode(train[chosen]), train_labels[chosen])
            row[f"{count} a class"] = deep.class_accuracy(test_labels, svm.predict(codes))
        yield row | {
            "code size": codes.shape[1],
            "fit seconds": fit_seconds,
            "ms an image": 1e3 * seconds / len(test),
        }
