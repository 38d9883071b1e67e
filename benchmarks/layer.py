"""Forward and backward on 32 x 256 tokens, D = 384: LASC (M = 64, p = 32) beside NetVLAD (64 clusters)."""

from collections.abc import Iterator

import torch

import lasc_torch as lt
from benchmarks import jobs
from benchmarks.heads import NetVLAD
from benchmarks.release import described, released
from benchmarks.timing import Row, Setup, race


def run(setup: Setup) -> Iterator[Row]:
    tokens = torch.randn(32, 256, 384, device=setup.device, requires_grad=True)
    lasc = lt.LASC(384, 64, 32, trainable=True).to(setup.device).fit(tokens, kmeans="torch")
    layers = {"NetVLAD": NetVLAD(384, 64).to(setup.device), "LASC": lasc}
    steps = {name: jobs.training_step(layer, tokens) for name, layer in layers.items()}
    with released(setup, jobs.layer, tokens=tokens.detach(), **described(lasc)) as release:
        seconds = race(40, **steps, **release)
    for name, time in seconds.items():
        yield {"what": name, "ms": 1e3 * time, "time over NetVLAD's": time / seconds["NetVLAD"]}
