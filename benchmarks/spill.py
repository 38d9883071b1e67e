"""Fitting with training codes twice the size of a cap on the process's memory."""

import resource
from collections.abc import Iterator

import lasc_torch as lt
from benchmarks.timing import Row, Setup, timed

# Importing torch and faiss takes 1.5 GB of this.
CAP = 2_800_000_000


def run(setup: Setup) -> Iterator[Row]:
    """Small images and a fine pyramid make large codes cheaply."""
    (paths, labels), test = (lt.class_folders(setup.data / "scene15" / part) for part in ("train", "test"))
    del paths[::3], labels[::3]
    encoder = lt.LASC(128, 256, 64, pyramid=((1, 1), (2, 2), (4, 4), (5, 5)))
    model = lt.ImageClassifier(lt.DenseSIFT((4, 8), 8), encoder, max_samples=50_000, device="cpu")
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, before[1]))
    _, seconds = timed(lambda: model.fit(paths, labels))
    resource.setrlimit(resource.RLIMIT_DATA, before)
    yield {
        "codes GB": 4 * len(paths) * encoder.out_features / 1e9,
        "cap GB": CAP / 1e9,
        "seconds": seconds,
        "accuracy": model.score(test[0][::20], test[1][::20]),
    }
