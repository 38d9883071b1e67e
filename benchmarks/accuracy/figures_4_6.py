"""The paper's figures 4 to 6 on VOC 2007: the proximities, LLC, the orders and the Fisher vector.

To take under an hour on two cores, it has three sizes. The residual and LLC, which must score
every entry, have two. Figure 5 goes to `docs/proximities.png`.
"""

import shutil
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

import lasc_torch as lt
from benchmarks.harness import voc
from benchmarks.harness.timing import Row, Setup
from lasc_torch.encoders.base import ONE_CELL, Levels

# Figure 5 is drawn from the first.
_SIZES = {"LASC, residual": [64, 16], "LLC": [4096, 1024]}
_USUAL_SIZES = [256, 64, 16]


@lt.register
class LASCOfSomeOrders(lt.LASC):
    """It pools both orders and keeps some, so that figure 6's three curves share their sums."""

    after_pooling = ("kept",)

    def __init__(
        self,
        in_features: int,
        size: int,
        *,
        kept: Sequence[int] = (1, 2),
        pyramid: Levels = ONE_CELL,
        **settings: Any,
    ) -> None:
        super().__init__(in_features, size, pyramid=pyramid, **settings)
        self.kept = kept
        self.out_features = self.out_features * len(kept) // 2

    def normalize(self, pooled: Tensor) -> Tensor:
        return super().normalize(pooled[:, :, :, [order - 1 for order in self.kept]])


def _smaller(method: voc.Method) -> voc.Method:
    method = method | {"sweep": {"size": _SIZES.get(method["name"], _USUAL_SIZES)}}
    if method.get("proximity") == "likelihood":
        sharing = {"encoder": "LASCOfSomeOrders", "kept": method.pop("orders")}
        method |= sharing | {"subspace_dim": 64, "shortlist": "auto"}
    elif method["encoder"] == "lasc":
        method |= {"sigma": 0.1, "beta": 1500}
    return method


def run(setup: Setup) -> Iterator[Row]:
    # Figure 4's curve of the likelihood is figure 6's of the first order.
    methods = list(map(_smaller, voc.methods_of("figure4")[1:] + voc.methods_of("figure6")))
    yield from voc.sweeps(setup, "figures_4_6", methods, heat_map=True, max_samples=1_000_000)
    if not setup.quick:
        shutil.copy(setup.runs / "figures_4_6/proximities.png", "docs/proximities.png")
