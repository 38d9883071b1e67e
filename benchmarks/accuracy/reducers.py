"""A linear SVM after each reducer, on 15-Scene's test images as ResNet-18's average tokens."""

from collections.abc import Iterator

from sklearn.pipeline import make_pipeline

import lasc_torch as lt
from benchmarks.harness import deep_features as deep
from benchmarks.harness.timing import Row, Setup

REDUCERS = [
    None,
    lt.PCA(0.9),
    lt.PCA(14),
    lt.LDA(shrinkage="auto"),
    lt.VarianceThreshold(n_features=256),
    lt.GeneticSelector(),
    lt.TSNE(2),
    lt.PCA(2),
    lt.MDS(2),
]


def run(setup: Setup) -> Iterator[Row]:
    (train, train_labels), (test, test_labels) = deep.scene_tokens(setup)
    for reducer in setup.amount(REDUCERS, REDUCERS[:4]):
        model = make_pipeline(reducer, lt.LinearSVM((0.1, 1.0, 10.0, 100.0)))
        model.fit(deep.average_pooling(train), train_labels)
        yield {
            "reducer": "none" if reducer is None else repr(reducer),
            "dimensions": model[-1].n_features_in_,
            "accuracy": deep.class_accuracy(test_labels, model.predict(deep.average_pooling(test))),
        }
