"""Forward and backward on 32 x 256 tokens, D = 384: LASC (M = 64, p = 32) beside NetVLAD (64 clusters)."""

from collections.abc import Iterator
from functools import partial

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race, training_step
from benchmarks.peers.heads import NetVLAD


def run(setup: Setup) -> Iterator[Row]:
    tokens = torch.randn(32, 256, 384, device=setup.device, requires_grad=True)
    lasc = lt.LASC(384, 64, 32, trainable=True).to(setup.device).fit(tokens, kmeans="torch")
    layers = {"NetVLAD": NetVLAD(384, 64).to(setup.device), "LASC": lasc}
    steps = {name: partial(training_step, layer, tokens) for name, layer in layers.items()}
    seconds = race(setup.amount(40, 2), **steps)
    for name, time in seconds.items():
        yield {"what": name, "ms": 1e3 * time, "time over NetVLAD's": time / seconds["NetVLAD"]}
