"""Dense SIFT on one 500 x 375 photo, five scales, beside VLFeat, which has one thread."""

from collections.abc import Iterator
from functools import partial

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from testbed import vlfeat
from testbed.threads import threads


def _race(setup: Setup, backends: list[str]) -> Iterator[Row]:
    ours = {backend: partial(lt.DenseSIFT(backend=backend), setup.photo) for backend in backends}
    pixels = setup.photo[0, 0].cpu().numpy()
    peer = {"VLFeat": lambda: list(vlfeat.dense_sift_scales(pixels))} if vlfeat.is_installed() else {}
    seconds = race(11, **ours, **peer)
    for name, time in seconds.items():
        row: Row = {"what": name, "threads": 1 if name in peer else torch.get_num_threads(), "ms": 1e3 * time}
        if peer:
            row["times VLFeat's speed"] = seconds["VLFeat"] / time
        if peer and name in ours:
            found = ours[name]().values.square().cpu()
            expected = torch.from_numpy(vlfeat.dense_sift(pixels)[0])
            cosines = torch.cosine_similarity(found, expected)[expected.any(1)]
            row["cosine"] = f"{cosines.mean():.5f}"
        yield row


def run(setup: Setup) -> Iterator[Row]:
    with threads(1):
        yield from _race(setup, ["auto", "torch", "kornia"])
    yield from (row for row in _race(setup, ["auto"]) if row["what"] != "VLFeat")
