"""Time and working memory with ten times the descriptors, images or subspaces."""

from collections.abc import Iterator
from functools import partial

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, peak_bytes, race


def _repeated(bags: lt.Bags, n_bags: int, length: int) -> lt.Bags:
    offsets = [i * length * len(bags.values) for i in range(n_bags + 1)]
    return lt.Bags(bags.values.repeat(n_bags * length, 1), offsets, bags.xy.repeat(n_bags * length, 1))


def _working_megabytes(encoder: lt.LASC, bags: lt.Bags) -> float:
    """Beyond the input and the codes."""
    return (peak_bytes(partial(encoder, bags), encoder.device) - 4 * len(bags) * encoder.out_features) / 1e6


def run(setup: Setup) -> Iterator[Row]:
    photo, lasc = lt.DenseSIFT()(setup.photo), setup.lasc()
    larger = lt.LASC(**lasc.settings() | {"n_subspaces": 10 * lasc.size}).to(setup.device)
    state = {name: t.repeat(10, *[1] * (t.ndim - 1)) if t.ndim else t for name, t in lasc._tensors().items()}
    state["dictionary.centers"] += 0.01 * torch.randn_like(state["dictionary.centers"])
    larger.load_state_dict(state)
    cases = {
        "one photo": (lasc, photo),
        "ten times the descriptors": (lasc, _repeated(photo, 1, 10)),
        "ten times the images": (lasc, _repeated(photo, 10, 1)),
        "ten times the subspaces": (larger, photo),
    }
    seconds = race(5, **{name: partial(*case) for name, case in cases.items()})
    for name, case in cases.items():
        yield {
            "what": name,
            "times one photo": seconds[name] / seconds["one photo"],
            "working MB": _working_megabytes(*case),
        }
    for proximity in ("likelihood", "residual"):
        megabytes = _working_megabytes(setup.lasc(proximity=proximity), _repeated(photo, 2, 1))
        yield {"what": f"{proximity}, two images", "working MB": megabytes}
