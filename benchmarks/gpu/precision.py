"""The error of each `precision` against float64, on one photo.

On a GPU the kernels are measured. With none, the inputs of the torch path's products are rounded
as the tensor cores would round them, and the rows say "emulated".
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup
from lasc_torch.backends.registry import ROUNDINGS
from lasc_torch.backends.torch import pool_moments, search_centers

_IN_TORCH = {"search_centers": search_centers.search_centers, "pool_moments": pool_moments.pool_moments}


class _RoundedProducts(TorchDispatchMode):
    """Gives the ops to the torch path, and rounds the inputs of its products."""

    def __init__(self, precision: str) -> None:
        super().__init__()
        self.precision = precision

    def rounded(self, x: Tensor) -> Tensor:
        if self.precision == "tf32":
            return (x.view(torch.int32) >> 13 << 13).view(torch.float32)
        return x.bfloat16().float() if self.precision == "bfloat16" else x

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name in _IN_TORCH:
            *inputs, _backend, precision = args
            with self:
                return _IN_TORCH[name](*inputs, precision)
        if name in ("mm", "bmm", "addmm"):
            args = [self.rounded(matrix) for matrix in args]
        return op(*args, **kwargs or {})


def _how(setup: Setup, precision: str) -> str:
    if setup.on_gpu:
        return "Triton"
    return "torch" if precision == "float32" else "emulated"


def run(setup: Setup) -> Iterator[Row]:
    bags = lt.DenseSIFT()(setup.photo)
    exact = setup.lasc().double()
    exact_code = exact(bags)
    exact_winners = exact.search(bags.values).indices.sort().values
    for precision in ROUNDINGS:
        encoder = setup.lasc(precision=precision)
        with nullcontext() if setup.on_gpu else _RoundedProducts(precision):
            code = encoder(bags)
            winners = encoder.search(bags.values).indices.sort().values
        yield {
            "precision": precision,
            "how": _how(setup, precision),
            "code error, L2": float((code - exact_code).norm()),
            "rows with other winners": float((winners != exact_winners).any(1).float().mean()),
        }
