"""Dense SIFT on one 500 x 375 photo, five scales, beside VLFeat."""

from collections.abc import Iterator
from functools import partial

import lasc_torch as lt
from benchmarks import vlfeat
from benchmarks.timing import Row, Setup, race


def run(setup: Setup) -> Iterator[Row]:
    backends = ["triton"] * setup.on_gpu + ["torch", "kornia"]
    contenders = {name: partial(lt.DenseSIFT(backend=name), setup.photo) for name in backends}
    pixels = setup.photo[0, 0].cpu().numpy()
    if vlfeat.is_installed():
        contenders["VLFeat"] = lambda: list(vlfeat.dense_sift_scales(pixels))
    seconds = race(15, **contenders)
    for name, time in seconds.items():
        row: Row = {"what": name, "ms": 1e3 * time}
        if "VLFeat" in seconds and name != "VLFeat":
            ours = lt.DenseSIFT(transform="plain", backend=name)(setup.photo).values.cpu().numpy()
            theirs = vlfeat.dense_sift(pixels)[0]
            cosine = float((ours * theirs).sum(1)[theirs.any(1)].mean())
            row |= {"times VLFeat": seconds["VLFeat"] / time, "cosine": f"{cosine:.5f}"}
        yield row
