"""Fitting with training codes twice the size of a cap on the process's memory."""

import resource
from collections.abc import Iterator
from functools import partial

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, in_new_process, timed

# Importing torch and faiss takes 1.5 GB of this.
CAP = 2_800_000_000


def _fit_under_cap(setup: Setup) -> Row:
    """Small images and a fine pyramid make large codes cheaply."""
    paths, labels = lt.class_folders(setup.data / "scene15/train")
    test_paths, test_labels = lt.class_folders(setup.data / "scene15/test")
    del paths[::3], labels[::3]
    encoder = lt.LASC(128, setup.n_entries, 64, pyramid=((1, 1), (2, 2), (4, 4), (5, 5)))
    model = lt.ImageClassifier(lt.DenseSIFT((4, 8), 8), encoder, max_samples=50_000, device="cpu")
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    _, seconds = timed(lambda: model.fit(paths, labels))
    return {
        "codes GB": 4 * len(paths) * encoder.out_features / 1e9,
        "cap GB": CAP / 1e9,
        "seconds": seconds,
        "accuracy": model.score(test_paths[::20], test_labels[::20]),
    }


def run(setup: Setup) -> Iterator[Row]:
    row, _ = in_new_process(partial(_fit_under_cap, setup))
    yield row
