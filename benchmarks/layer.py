"""Forward and backward on 32 x 256 tokens, D = 384: LASC (M = 64, p = 32) beside NetVLAD (64 clusters)."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

import lasc_torch as lt
from benchmarks.heads import NetVLAD
from benchmarks.timing import Row, Setup, peak_bytes, race


def run(setup: Setup) -> Iterator[Row]:
    tokens = torch.randn(32, 256, 384, device=setup.device, requires_grad=True)
    lasc = lt.LASC(384, 64, 32, trainable=True).to(setup.device).fit(tokens, kmeans="torch")

    def step(layer: nn.Module) -> None:
        torch.autograd.grad(layer(tokens).sum(), [tokens, *layer.parameters()])

    steps = {"NetVLAD": partial(step, NetVLAD(384, 64).to(setup.device)), "LASC": partial(step, lasc)}
    seconds, peaks = race(40, **steps), {name: peak_bytes(work, setup.device) for name, work in steps.items()}
    for name in steps:
        yield {
            "what": name,
            "ms": 1e3 * seconds[name],
            "time over NetVLAD's": seconds[name] / seconds["NetVLAD"],
            "peak MB": peaks[name] / 1e6,
            "memory over NetVLAD's": peaks[name] / peaks["NetVLAD"],
        }
