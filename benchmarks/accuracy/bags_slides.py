"""`BagClassifier`'s default on generated slides, beside mean pooling and an attention head.

Each seed has tissues and bags of its own, and the test bags are of even classes. No default was chosen on
these seeds.
"""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.accuracy.bags import METHODS, mean_pooling, ours
from benchmarks.harness.timing import Row, Setup
from benchmarks.peers import attention_head
from testbed.slides import Slides

SEEDS = range(1000, 1005)
N_TEST_BAGS = 100
# The arguments of `Slides`, and the bags of each class or else whether the foreign instances are scattered.
CASES: dict[str, tuple[dict, tuple[int, int] | bool]] = {
    "7 and 2 bags of 20, one tissue": ({"n_tissues": 1, "lengths": (20, 20)}, (7, 2)),
    "7 and 2 bags of 200, eight tissues": ({"lengths": (200, 200)}, (7, 2)),
    "20 and 3 bags of 50, eight tissues": ({"lengths": (50, 50)}, (20, 3)),
    "2 to 7 of one foreign tissue in 1,000": ({}, False),
    "2 to 7 scattered strangers in 1,000": ({}, True),
}


def _accuracies(slides: Slides, case: tuple[int, int] | bool, seed: int, setup: Setup) -> list[float]:
    if isinstance(case, bool):
        train, test = slides.rare(setup.amount(80, 10), case), slides.rare(N_TEST_BAGS, case)
    else:
        train, test = slides.uneven(case), slides.uneven([N_TEST_BAGS // 2] * 2)
    bags, labels = train[0] + test[0], np.r_[train[1], test[1]]
    fold = np.arange(len(train[0])), np.arange(len(train[0]), len(bags))
    predicted = [method(bags, labels, fold, setup.device) for method in (ours, mean_pooling)]
    tensors = [torch.tensor(bag, device=setup.device) for bag in bags]
    predicted.append(attention_head.predictions(tensors, labels, [fold], seed)[fold[1]])
    return [100 * np.mean(each == test[1]) for each in predicted]


def run(setup: Setup) -> Iterator[Row]:
    for name, (settings, case) in CASES.items():
        seeds = setup.amount(SEEDS, SEEDS[:1])
        figures = np.array([_accuracies(Slides(seed, **settings), case, seed, setup) for seed in seeds])
        yield {"training bags": name} | {
            f"{method}, %": f"{own.mean():.1f} ({own.min():.0f})"
            for method, own in zip(METHODS, figures.T, strict=True)
        }
