"""Whole fits and evaluations of `ImageClassifier` in 8 bits and in float32, in turns, with the same seeds."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, timed
from lasc_torch.experiments.layouts import Labelled, read_dataset
from lasc_torch.learning import metrics
from lasc_torch.pipeline.precision import impose
from lasc_torch.tasks.classify.stages import default_encoder

PRECISIONS = ("float32", "int8")
Make = Callable[..., lt.ImageClassifier]


def _figure(model: lt.ImageClassifier, test: Labelled) -> float:
    """The mean class accuracy or, for VOC, the mean average precision, in percent."""
    scores, truth = torch.tensor(model.decision_function(test.paths)), torch.tensor(test.labels)
    if truth.ndim == 1:
        return 100 * metrics.accuracies(truth, scores.argmax(1), scores.shape[1])["mean_class_accuracy"]
    return 100 * metrics.mean_average_precision(scores.T, truth.T > 0, truth.T != 0)


def _fitted_figure(model: lt.ImageClassifier, train: Labelled, test: Labelled) -> float:
    return _figure(model.fit(train.paths, *train.targets()), test)


def _row(make: Make, train: Labelled, test: Labelled, n_seeds: int, also_across: bool) -> Row:
    figures: dict[str, list[float]] = {precision: [] for precision in PRECISIONS}
    seconds = dict.fromkeys(PRECISIONS, 0.0)
    across = {}
    for seed in range(n_seeds):
        for precision in PRECISIONS:
            model = make(precision=precision, random_state=seed)
            figure, spent = timed(partial(_fitted_figure, model, train, test))
            figures[precision].append(figure)
            seconds[precision] += spent / n_seeds
        if also_across and seed == 0:
            impose("float32", model.encoder_)
            across["fitted in int8, used in float32"] = f"{_figure(model, test):.2f}"
    return {
        **{precision: ", ".join(f"{each:.2f}" for each in figures[precision]) for precision in PRECISIONS},
        "difference": f"{statistics.fmean(figures['int8']) - statistics.fmean(figures['float32']):+.2f}",
        **{f"{precision}, s": seconds[precision] for precision in PRECISIONS},
        "ratio": seconds["int8"] / seconds["float32"],
        **across,
    }


def run(setup: Setup) -> Iterator[Row]:
    def with_encoder(name: str, **settings: str) -> Make:
        encoder = default_encoder(lt.DenseSIFT(), name, size=setup.n_entries, **settings)
        return partial(lt.ImageClassifier, encoder=encoder, device=setup.device)

    parts = {
        "15-Scene": read_dataset(setup.data / "scene15", "folders").partitions[0],
        "VOC": read_dataset(setup.data / "voc2007", "voc2007").validation,
    }
    compact = partial(lt.ImageClassifier, preset="compact", device=setup.device)
    jobs = [
        ("15-Scene", "paper", with_encoder("lasc"), 3),
        ("VOC", "paper", with_encoder("lasc"), 3),
        ("15-Scene", "compact", compact, 3),
        ("15-Scene", "the mixture", with_encoder("lasc", proximity="mixture"), 1),
        ("15-Scene", "Fisher vector", with_encoder("fisher"), 1),
        ("15-Scene", "VLAD", with_encoder("vlad"), 1),
    ]
    for data_set, name, make, n_seeds in setup.amount(jobs, jobs[:2]):
        row = _row(make, *parts[data_set], setup.amount(n_seeds, 1), also_across=data_set == "15-Scene")
        yield {"images": data_set, "model": name} | row
