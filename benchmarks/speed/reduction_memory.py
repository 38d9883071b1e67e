"""Each reducer's time and peak memory on all 37,322 x 2,048 rows, in a process of its own."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch

import lasc_torch as lt
from benchmarks.harness.awa2_like import generate
from benchmarks.harness.timing import Row, Setup, in_new_process, timed
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.reduction import smacof

_TIMED_STEPS = 5


class _Steps(NamedTuple):
    """Where a slow reducer's steps are taken, and how many it takes by default."""

    owner: Any
    function: str
    default_count: int


REDUCERS = {
    "VarianceThreshold": lt.VarianceThreshold(n_features=1024),
    "PCA": lt.PCA(0.9),
    "LDA": lt.LDA(),
    "GeneticSelector, first generation": lt.GeneticSelector(n_iter=0, C=1e-3),
    "TSNE, 3-d, five steps": lt.TSNE(3, max_iter=_TIMED_STEPS),
    "MDS, five steps": lt.MDS(max_iter=_TIMED_STEPS, eps=0),
}
_STEPS = {lt.TSNE: _Steps(lt.TSNE, "_descend", 750), lt.MDS: _Steps(smacof, "_guttman", 300)}


def _measure(name: str, setup: Setup) -> Row:
    reducer = REDUCERS[name].set_params(device=setup.device)
    steps = _STEPS.get(type(reducer))
    watch = Stopwatch(setup.device)
    if steps:
        watched = watch("steps")(getattr(steps.owner, steps.function))
        mock.patch.object(steps.owner, steps.function, watched).start()
    x, y = generate(setup)
    _, seconds = timed(lambda: reducer.fit(x, y))
    row = {"what": name, "seconds": seconds}
    if steps:
        seconds_a_step = watch.seconds["steps"] / _TIMED_STEPS
        row["extrapolated seconds"] = seconds + seconds_a_step * (steps.default_count - _TIMED_STEPS)
    if setup.on_gpu:
        row["peak GB on the GPU"] = torch.cuda.max_memory_allocated(setup.device) / 1e9
    return row


def run(setup: Setup) -> Iterator[Row]:
    for name in setup.amount(list(REDUCERS), ["MDS, five steps"]):
        row, peak = in_new_process(partial(_measure, name, setup))
        yield row | {"peak GB": peak / 1e9}
