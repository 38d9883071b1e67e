"""Seeded arguments for every op, on which to check, compile or time its kernels."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lasc_torch._support.seeds import seeded

Arguments = tuple[Any, ...]

IMAGE_OPS = ("dense_sift", "dense_color")

_LONG_GROUP = 1030


class Sizes(NamedTuple):
    """By default a small case, in which the last tile of rows and of entries is not full."""

    n_rows: int = 1600
    dim: int = 128
    n_entries: int = 5
    subspace_dim: int = 64
    k: int = 3
    n_segments: int = 3


def cases_of(op: str, sizes: Sizes, precision: str) -> list[Arguments]:
    """The arguments of one call for each variant of `op`, on the CPU. The usual variant comes first."""
    with torch.device("cpu"):
        return _image_cases()[op] if op in IMAGE_OPS else _descriptor_cases(sizes, precision)[op]


def converted(arguments: Arguments, device: torch.device, dtype: torch.dtype = torch.float32) -> Arguments:
    """`arguments` with their tensors on `device`, and those of floats in `dtype`."""

    def convert(argument: Any) -> Any:
        if isinstance(argument, list):
            return [convert(each) for each in argument]
        if isinstance(argument, Tensor):
            return argument.to(device, dtype if argument.is_floating_point() else argument.dtype)
        return argument

    return tuple(map(convert, arguments))


def _image_cases() -> dict[str, list[Arguments]]:
    shapes = [(3, 21, 26), (1, 5, 4), (1, 27, 19)]
    sizes = [size for shape in shapes for size in shape]
    pixels = torch.randint(256, (sum(map(math.prod, shapes)),), generator=seeded(0), dtype=torch.uint8)
    chosen = torch.tensor([1, 4, 13])
    return {
        "dense_sift": [(pixels, sizes, [4, 6], 4, True, None), (pixels / 255, sizes, [3], 5, False, chosen)],
        "dense_color": [(pixels, sizes, 2, None), (pixels / 255, sizes, 3, chosen)],
    }


def _descriptor_cases(sizes: Sizes, precision: str) -> dict[str, list[Arguments]]:
    n_rows, dim, n_entries, p, k, n_segments = sizes
    generator = seeded(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    values = normal(n_rows, dim)
    centers = normal(n_entries, dim) / 4
    bases = torch.linalg.qr(normal(n_entries, dim, p)).Q
    bias = normal(n_entries)
    scale = torch.tensor(0.1, dtype=torch.float32)
    weights = normal(n_rows, k).sigmoid()
    first_entries = torch.randint(n_entries, (n_rows, 1), generator=generator)
    segments = torch.randint(n_segments, (n_rows,), generator=generator).sort().values
    # As blank descriptors do, some fall in one group, which is longer than any chunk.
    first_entries[:_LONG_GROUP] = 0
    segments[:_LONG_GROUP] = 0
    indices = (first_entries + torch.arange(k)) % n_entries
    grad_sums = [normal(n_segments, n_entries, width) for width in (p, p, 1)]
    mixture = (centers, normal(n_entries, dim) / 8, bias)
    pairs = (values, indices, centers, bases)
    return {
        "search_centers": [(values, centers, scale, k, total, precision) for total in (False, True)],
        "search_centers_backward": [(weights, values, indices, centers)],
        "search_subspaces": [
            (values, centers, bases, bias, k, True, precision),
            (values, centers, bases, None, k, False, precision),
        ],
        "project": [(*pairs, precision)],
        "project_backward": [(normal(n_rows, k, p), *pairs, True, True, precision)],
        "energies": [(*pairs, residual, precision) for residual in (True, False)],
        "pool_moments": [(*pairs, weights, segments, n_segments, precision)],
        "pool_moments_backward": [(grad_sums, *pairs, weights, segments, True, True, precision)],
        "pool_residuals": [(values, indices, centers, weights, segments, n_segments)],
        "pool_posteriors": [(values, *mixture, weights[:, 0], segments, n_segments, precision)],
    }
