"""The error of each `precision` against float64, on one photo.

On a GPU the kernels are measured. With none, the inputs of the torch path's products are rounded
as the tensor cores would round them, and the rows say "emulated".
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import lasc_torch as lt
from benchmarks.timing import Row, Setup
from lasc_torch.backends.registry import PRECISIONS
from lasc_torch.backends.torch import pool_moments, search_centers


class _RoundedProducts(TorchDispatchMode):
    def __init__(self, precision: str) -> None:
        super().__init__()
        self.precision = precision

    def rounded(self, x: Tensor) -> Tensor:
        if self.precision == "tf32":
            return (x.view(torch.int32) >> 13 << 13).view(torch.float32)
        return x.bfloat16().float() if self.precision == "bfloat16" else x

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        twins = {"search_centers": search_centers.search_centers, "pool_moments": pool_moments.pool_moments}
        name = op.overloadpacket.__name__
        if name in twins:
            with self:
                return twins[name](*args[:-2], args[-1])
        return op(*(map(self.rounded, args) if name in ("mm", "bmm", "addmm") else args), **kwargs or {})


def run(setup: Setup) -> Iterator[Row]:
    bags, exact = lt.DenseSIFT()(setup.photo), setup.lasc().double()
    code, winners = exact(bags), exact.search(bags.values).indices.sort().values
    for precision in PRECISIONS:
        encoder = setup.lasc(precision=precision)
        with torch.no_grad() if setup.on_gpu else _RoundedProducts(precision):
            found, chosen = encoder(bags), encoder.search(bags.values).indices.sort().values
        yield {
            "precision": precision,
            "how": "Triton" if setup.on_gpu else "torch" if precision == "float32" else "emulated",
            "code error, L2": float((found - code).norm()),
            "rows with other winners": float((chosen != winners).any(1).float().mean()),
        }
