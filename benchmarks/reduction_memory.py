"""Each reducer's time and peak memory on all 37,322 x 2,048 rows, in a process of its own."""

from collections.abc import Iterator
from functools import partial
from unittest import mock

import torch

import lasc_torch as lt
from benchmarks.awa2_like import generate
from benchmarks.timing import Row, Setup, in_new_process, timed
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.reduction import smacof

# The slow ones run five steps. Their entry names the function of those steps, and the default count.
REDUCERS = {
    "VarianceThreshold": (lt.VarianceThreshold(n_features=1024), None),
    "PCA": (lt.PCA(0.9), None),
    "LDA": (lt.LDA(), None),
    "GeneticSelector, first generation": (lt.GeneticSelector(n_iter=0, C=1e-3), None),
    "TSNE, 3-d": (lt.TSNE(3, max_iter=5), (lt.TSNE, "_descend", 750)),
    "MDS": (lt.MDS(max_iter=5, eps=0), (smacof, "_guttman", 300)),
}


def _measure(name: str, setup: Setup) -> Row:
    (reducer, slow), watch = REDUCERS[name], Stopwatch(setup.device)
    if slow:
        mock.patch.object(*slow[:2], watch("steps")(getattr(*slow[:2]))).start()
    x, y = generate(setup)
    _, seconds = timed(lambda: reducer.set_params(device=setup.device).fit(x, y))
    row = {"what": name + ", five steps" * bool(slow), "seconds": seconds}
    if slow:
        row["extrapolated seconds"] = seconds + watch.seconds["steps"] * (slow[2] / 5 - 1)
    if setup.on_gpu:
        row["peak GB on the GPU"] = torch.cuda.max_memory_allocated(setup.device) / 1e9
    return row


def run(setup: Setup) -> Iterator[Row]:
    for name in REDUCERS:
        row, peak = in_new_process(partial(_measure, name, setup))
        yield row | {"peak GB": peak / 1e9}
