"""What LASC loses with five training images a class, and what wins it back, on validation images."""

import statistics
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sklearn.metrics import balanced_accuracy_score

import lasc_torch as lt
from benchmarks.accuracy.presets import DATA_SETS, N_SPLITS
from benchmarks.harness.timing import Row, Setup
from lasc_torch.experiments import layouts, protocols
from lasc_torch.experiments.config import Data
from lasc_torch.experiments.protocols import Split
from lasc_torch.tasks.classify.presets import NORMALIZATION, compact_sift

_PROTOCOL = Data(train_per_class=[5], test_per_class=20, repeats=N_SPLITS, reserve=50, validation=True)
_N_DESCRIPTORS = 128_000


def _encoders() -> dict[str, lt.LASC]:
    """Each has 16,384 numbers, but for any counts."""
    symmetric = lt.SymmetricLASC(130, 256, 64, **NORMALIZATION)
    return {
        "LASC, 128 x 64": lt.LASC(130, 128, 64, k=2, **NORMALIZATION),
        "SymmetricLASC, 256 x 64": symmetric,
        "the same with counts": symmetric.with_settings(count_share=0.25),
    }


def _accuracy(encoder: lt.LASC, dictionary_images: list[Path], split: Split, device: str) -> float:
    features = lt.WithPosition(compact_sift())
    model = lt.ImageClassifier(features, encoder, max_samples=_N_DESCRIPTORS, device=device)
    model.set_params(random_state=split.seed).fit(dictionary_images)
    model.set_params(encoder=model.encoder_).fit(split.train.paths, split.train.labels)
    return 100 * balanced_accuracy_score(split.test.labels, model.predict(split.test.paths))


def _other_images(dataset: layouts.Dataset, split: Split) -> list[Path]:
    """Of the images that validation may see, those that this split does not use."""
    everything = _PROTOCOL.model_copy(update={"test_per_class": None, "repeats": 1})
    whole = next(protocols.splits(dataset, everything, 0))
    return sorted({*whole.train.paths, *whole.test.paths} - {*split.train.paths, *split.test.paths})


def run(setup: Setup) -> Iterator[Row]:
    datasets = {name: layouts.read_dataset(setup.data / at, "folders") for name, (at, _) in DATA_SETS.items()}
    datasets = setup.amount(datasets, {"scenes": datasets["scenes"]})
    for name, encoder in _encoders().items():
        for origin in ("own", "other"):
            means = {}
            for title, dataset in datasets.items():
                accuracies = []
                for split in islice(protocols.splits(dataset, _PROTOCOL, 0), setup.amount(N_SPLITS, 1)):
                    images = split.train.paths if origin == "own" else _other_images(dataset, split)
                    accuracies.append(_accuracy(encoder, images, split, str(setup.device)))
                means[title] = statistics.fmean(accuracies)
            means["mean"] = statistics.fmean(means.values())
            cells = {title: f"{mean:.1f}" for title, mean in means.items()}
            yield {"encoder": name, "dictionary from": f"{origin} images", **cells}
