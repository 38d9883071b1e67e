"""Seeded arguments for every op, on which to check, compile or time its kernels.

A kernel is compiled for its sizes and its switches. A `Case` holds just those, so the case that is made
from a call runs the very code that the call will.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.backends.registry import BACKENDS

Arguments = tuple[Any, ...]

IMAGE_OPS = ("dense_sift", "dense_color", "resize", "glance", "smooth_chroma")
SEARCHES = ("search_centers", "search_subspaces")

_LONG_GROUP = 1030
_IMAGE_SHAPES = ((3, 21, 26), (1, 5, 4), (3, 27, 151))
# A call's values of these change no code.
_FREE = ("sizes", "bin_sizes", "stride", "cell_size", "height", "width", "n_segments", "k")
_USUAL_SWITCHES: dict[str, list[dict[str, Any]]] = {
    "dense_sift": [{"root": True, "chosen": None}, {"root": False, "pixels": torch.float32}],
    "dense_color": [{"chosen": None}, {"pixels": torch.float32}],
    "search_centers": [{"with_log_total": False}, {"with_log_total": True}],
    "search_subspaces": [{"with_log_total": True}, {"bias": None, "with_log_total": False}],
    "project_backward": [{"to_values": True, "to_dictionary": True}],
    "pool_moments_backward": [{"to_values": True, "to_dictionary": True}],
    "energies": [{"residual": True}, {"residual": False}],
    "normalize": [{"power": 1.0, "block_norm": 1.0}, {"power": 0.5, "block_norm": 0.5}],
}


class Sizes(NamedTuple):
    """By default a small case, in which the last tile of rows and of entries is not full."""

    n_rows: int = 1600
    dim: int = 128
    n_entries: int = 70
    subspace_dim: int = 64
    k: int = 3
    n_segments: int = 3


class Case(NamedTuple):
    """One variant of an op. `switches` are its arguments that are no tensors, and the dtype of any pixels."""

    op: str
    sizes: Sizes
    switches: tuple[tuple[str, Any], ...]

    @classmethod
    def like(cls, op: str, arguments: Arguments) -> Self:
        """The small case that takes the same kernels as a call with these arguments."""
        named = dict(zip(_parameters(op), arguments, strict=True))
        switches = {
            name: value.dtype if name == "pixels" else value
            for name, value in named.items()
            if name == "pixels" or not (name in _FREE or isinstance(value, Tensor | list))
        }
        return cls(op, _sizes_of(op, named), tuple(switches.items()))

    @property
    def precision(self) -> str:
        return dict(self.switches).get("precision", "float32")

    def arguments(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Arguments:
        """Its arguments, with their floats in `dtype`. They are drawn on the CPU."""

        def converted(value: Any) -> Any:
            if isinstance(value, list):
                return [converted(each) for each in value]
            if isinstance(value, Tensor):
                return value.to(device, dtype if value.dtype == torch.float32 else value.dtype)
            return value

        switches = dict(self.switches)
        makers = _image_makers(switches.pop("pixels", torch.uint8)) | _descriptor_makers(self.op, self.sizes)
        with torch.device("cpu"):
            made = [switches[name] if name in switches else makers[name]() for name in _parameters(self.op)]
        return tuple(map(converted, made))


def usual_cases(op: str, sizes: Sizes, precision: str = "float32") -> list[Case]:
    """A case for each variant of `op`. The commonest comes first."""
    shared = {"precision": precision} if "precision" in _parameters(op) else {}
    return [Case(op, sizes, tuple((each | shared).items())) for each in _USUAL_SWITCHES.get(op, [{}])]


@cache
def _parameters(op: str) -> tuple[str, ...]:
    parameters = inspect.signature(BACKENDS["torch"].entries[op].function).parameters
    return tuple(name for name, each in parameters.items() if each.default is each.empty)


def _sizes_of(op: str, named: dict[str, Any]) -> Sizes:
    if op in IMAGE_OPS:
        return Sizes()
    if op == "normalize":
        return Sizes(dim=named["pooled"].shape[-1])
    if op == "cluster_scatters":
        return Sizes(dim=named["values"].shape[1], n_entries=2)
    if op == "spread_centers":
        return Sizes(n_rows=1 << (len(named["points"]) - 1).bit_length())
    k = named["indices"].shape[1] if "indices" in named else named.get("k", 1)
    # Only the kernels that go through all entries are compiled for their number.
    n_entries = len(named["centers"]) if op in SEARCHES else len(named.get("means", range(k + 4)))
    p = named["bases"].shape[2] if "bases" in named else 1
    return Sizes(dim=named["values"].shape[1], n_entries=n_entries, subspace_dim=p, k=k)


def _image_makers(dtype: torch.dtype) -> dict[str, Callable[[], Any]]:
    def pixels() -> Tensor:
        count = sum(map(math.prod, _IMAGE_SHAPES))
        levels = torch.randint(256, (count,), generator=seeded(0), dtype=torch.uint8)
        levels[-count // 8 :] = 90
        return levels if dtype == torch.uint8 else levels / 255

    return {
        "pixels": pixels,
        "sizes": lambda: [size for shape in _IMAGE_SHAPES for size in shape],
        "bin_sizes": lambda: [4, 6, 3],
        "stride": lambda: 4,
        "cell_size": lambda: 2,
        "chosen": lambda: torch.tensor([1, 4, 13]),
        "spans": lambda: torch.tensor([[2, 2], [1, 1], [1, 2]]),
        "height": lambda: 12,
        "width": lambda: 31,
    }


def _descriptor_makers(op: str, sizes: Sizes) -> dict[str, Callable[[], Any]]:
    n_rows, dim, n_entries, p, k, n_segments = sizes
    generator = seeded(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    def numbers_below(count: int) -> Tensor:
        """As blank descriptors do, some fall in one group, which is longer than any chunk."""
        numbers = torch.randint(count, (n_rows,), generator=generator)
        numbers[:_LONG_GROUP] = 0
        return numbers

    def bases() -> Tensor:
        """One orthonormal basis, with its rows in another order for each entry."""
        return torch.linalg.qr(normal(dim, p)).Q[normal(n_entries, dim).argsort(1)]

    return {
        "values": lambda: normal(n_rows, dim),
        "centers": lambda: normal(n_entries, dim) / 4,
        "means": lambda: normal(n_entries, dim) / math.sqrt(dim),
        "log_variances": lambda: normal(n_entries, dim) / math.sqrt(dim),
        "log_priors": lambda: normal(n_entries),
        "bias": lambda: normal(n_entries),
        "bases": bases,
        "scale": lambda: torch.tensor(0.1, dtype=torch.float32),
        "k": lambda: k,
        "indices": lambda: (numbers_below(n_entries)[:, None] + torch.arange(k)) % n_entries,
        "labels": lambda: numbers_below(n_entries + 1),
        "weights": lambda: (normal(n_rows) if op == "pool_posteriors" else normal(n_rows, k)).sigmoid(),
        "segments": lambda: numbers_below(n_segments).sort().values,
        "n_segments": lambda: n_segments,
        "grad": lambda: normal(n_rows, k, p),
        "grad_distances": lambda: normal(n_rows, k),
        "grads": lambda: [normal(n_segments, n_entries, width) for width in (p, p, 1)],
        "pooled": lambda: (
            normal(n_segments, 3, n_entries, 2, dim) * normal(n_segments, 3, n_entries, 2, 1) ** 5
        ),
        # A greedy choice magnifies any rounding, and small whole numbers have none.
        "points": lambda: (3 * normal(n_rows, 8)).round(),
        "draws": lambda: torch.rand(n_entries, 6, generator=generator, dtype=torch.float64),
    }
