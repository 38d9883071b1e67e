"""The three steps of dense SIFT: separable filters, orientation votes, and descriptors."""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.ops.memory import large_empty

N_ANGLES = 8
N_CELLS = 4
CLIP = 0.2
# Stands in for zero under a square root, which MKL takes ten times as long over.
_TINY = 1e-24


@lru_cache(maxsize=256)
def _sources(outer: int, length: int, n_taps: int, step: int) -> NDArray[np.int32]:
    near = np.arange(0, length, step)[:, None] + np.arange(n_taps) - n_taps // 2
    rows = np.arange(outer)[:, None, None] * length + near.clip(0, length - 1)
    return rows.reshape(-1, n_taps).astype(np.int32)


@lru_cache(maxsize=32)
def _cell_sources(rows: int, columns: int, hop: int, gap: int, height: int) -> NDArray[np.int32]:
    """For every cell of every descriptor, its place in a column-major map."""
    cells = np.arange(N_CELLS, dtype=np.int32) * gap
    y = (np.arange(rows, dtype=np.int32)[:, None] * hop + cells).repeat(N_CELLS, 1)
    x = np.tile(np.arange(columns, dtype=np.int32)[:, None] * hop + cells, N_CELLS)
    return (y[:, None] + x * height).ravel()


def _filter_rows(maps: Tensor, taps: Tensor, step: int) -> Tensor:
    """Filter axis 1. As a weighted sum of whole rows it is exact float32, unlike cuDNN's TF32."""
    outer, length = maps.shape[:2]
    rows = torch.as_tensor(_sources(outer, length, len(taps), step), device=maps.device)
    table = maps.contiguous().view(outer * length, -1)
    sums = F.embedding_bag(rows, table, mode="sum", per_sample_weights=taps.expand(rows.shape))
    return sums.view(outer, -1, *maps.shape[2:])


def filter_maps(maps: Tensor, taps: Tensor, step: int) -> Tensor:
    """Filter `(B, H, W, ...)` down and across, borders replicated, at every `step`-th pixel."""
    down = _filter_rows(maps, taps, step)
    return _filter_rows(down.transpose(1, 2), taps, step).transpose(1, 2)


def _slope(images: Tensor, dim: int) -> Tensor:
    """Twice the gradient: central differences inside, one-sided ones at the borders."""
    n = images.shape[dim]
    slope = torch.empty_like(images)
    torch.sub(images.narrow(dim, 2, n - 2), images.narrow(dim, 0, n - 2), out=slope.narrow(dim, 1, n - 2))
    for edge, start in ((0, 0), (n - 1, n - 2)):
        pair = images.narrow(dim, start, 2)
        torch.mul(pair.diff(dim=dim), 2, out=slope.narrow(dim, edge, 1))
    return slope


def vote(images: Tensor) -> Tensor:
    """Share each gradient's length between its two nearest of 8 angles, `(B, H, W, 8)`."""
    images = images.contiguous()
    down, across = _slope(images, 1), _slope(images, 2)
    angle = torch.atan2(down, across).mul_(N_ANGLES / (2 * math.pi)).add_(N_ANGLES)
    length = down.square_().addcmul_(across, across).add_(_TINY).sqrt_().mul_(0.5)
    lower = angle.int().long().bitwise_and_(N_ANGLES - 1)
    upper_share = angle.frac_().mul_(length)
    votes = large_empty(images, *images.shape, N_ANGLES).zero_()
    flat, index = votes.view(-1, N_ANGLES).T, lower.view(1, -1)
    flat.scatter_(0, index, length.sub_(upper_share).view(1, -1))
    flat.scatter_(0, index.add_(1).bitwise_and_(N_ANGLES - 1), upper_share.view(1, -1))
    return votes


def describe(
    cells: Tensor, window: Tensor, hop: int, gap: int, least_mass: float, root: bool, out: Tensor
) -> None:
    """Fill `out`, `(B, rows, columns, 128)`, from pooled votes `(B, h, w, 8)`.

    In `cells`, descriptors lie `hop` apart and a descriptor's cells `gap` apart. `window` holds the
    weights of the 4 cells along an axis. Descriptors that sum to under `least_mass` become zero.
    """
    height, width = cells.shape[1:3]
    sources = torch.as_tensor(_cell_sources(*out.shape[1:3], hop, gap, height), device=cells.device)
    for pooled, descriptors in zip(cells.transpose(1, 2), out, strict=True):
        table = pooled.reshape(width * height, N_ANGLES)
        torch.index_select(table, 0, sources, out=descriptors.view(-1, N_ANGLES))
    out *= torch.outer(window, window).repeat_interleave(N_ANGLES)
    faint = out.sum(3, keepdim=True) < least_mass
    out.clamp_(max=torch.linalg.vector_norm(out, dim=3, keepdim=True).mul_(CLIP))
    if root:
        out.add_(_TINY).sqrt_()
    out *= torch.linalg.vector_norm(out, dim=3, keepdim=True).reciprocal_().masked_fill_(faint, 0)
