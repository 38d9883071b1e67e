"""Distances between rows, and t-SNE's affinities.

A squared distance is taken from one product, as `|a|^2 + |b|^2 - 2 a.b`. Its error goes with the
rows' squared lengths, so they are centred first, and kept in float64 where even that is not enough.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.ops.scatter import column_means, column_variances

_PROBED_ROWS = 128
_MOST_FLOAT32_SPREAD = 1e3
_SAFE_FLOAT32_SQUARES = (1e-20, 1e25)
_LEAST_QUERIES_A_TILE = 256
_BISECTIONS = 24


def as_left(points: Tensor, constant: float = 0.0) -> Tensor:
    """`as_left(a, c) @ as_right(b).T` is `|a - b|^2 + c`. Centre the points first.

    The row of a is `(a, |a|^2 + c, 1)`, and that of b is `(-2 b, 1, |b|^2)`.
    """
    squared_lengths = points.square().sum(1, keepdim=True)
    return F.pad(torch.cat([points, squared_lengths + constant], 1), (0, 1), value=1)


def as_right(points: Tensor) -> Tensor:
    """The other factor of `as_left`."""
    squared_lengths = points.square().sum(1, keepdim=True)
    return torch.cat([F.pad(-2 * points, (0, 1), value=1), squared_lengths], 1)


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Between centred rows, `(len(a), len(b))`. None is quite zero, so each can be divided by."""
    squared = torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True))
    return squared.clamp_(min=torch.finfo(a.dtype).tiny).sqrt_()


def dtype_for_distances(rows: Tensor) -> torch.dtype:
    """The rows' own dtype, or float64 if neighbours are very close for how far the rows spread.

    That happens when a few columns dwarf the others, or when one cell is wild.
    """
    if rows.dtype == torch.float64:
        return rows.dtype
    spread = float(column_variances(rows, column_means(rows)).sum())
    probe = rows[:: max(1, len(rows) // _PROBED_ROWS)][:_PROBED_ROWS].double()
    probe = probe - probe.median(0).values
    squared = distances(probe, probe).square_().fill_diagonal_(torch.inf)
    to_a_neighbor = float(squared.amin(1).median())
    least, most = _SAFE_FLOAT32_SQUARES
    is_enough = least < spread < min(most, _MOST_FLOAT32_SPREAD * to_a_neighbor)
    return rows.dtype if is_enough else torch.float64


def nearest_rows(queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The exact k nearest `rows` of each query, nearest first.

    Returns:
        The squared distances, in float64 if float32 would blur them, and the indices: `(queries, k)`.
    """
    dtype = dtype_for_distances(rows)
    # Unlike the mean, a median stays among the rows when one of them is wild.
    origin = rows[:: max(1, len(rows) // _PROBED_ROWS)].median(0).values.to(dtype)
    centered = rows - origin
    squared_lengths = torch.linalg.vector_norm(centered, dim=1).square_()
    squared = centered.new_empty(len(queries), k)
    indices = queries.new_empty(len(queries), k, dtype=torch.int64)
    step = max(_LEAST_QUERIES_A_TILE, tile_rows(queries, len(rows)))
    for start in range(0, len(queries), step):
        tile = slice(start, start + step)
        some = queries[tile] - origin
        # A query's own length does not change the order of its neighbours, so it is added afterwards.
        nearest = torch.addmm(squared_lengths, some, centered.T, alpha=-2).topk(k, largest=False)
        squared[tile] = nearest.values + some.square().sum(1, keepdim=True)
        indices[tile] = nearest.indices
    return squared.clamp_(min=0), indices


def pin_known_rows(
    places: Tensor, queries: Tensor, rows: Tensor, nearest: Tensor, embedding: Tensor
) -> Tensor:
    """A query that is a training row goes where that row went."""
    is_known = (queries == rows[nearest]).all(1, keepdim=True)
    return torch.where(is_known, embedding[nearest], places)


def affinities(squared: Tensor, perplexity: float) -> Tensor:
    """A Gaussian over each row of rising squared distances, as wide as gives it this perplexity."""
    excess = squared - squared[:, :1]
    # The median, because one far neighbour would push the right width out of the range searched.
    typical = excess.median(1, keepdim=True).values
    typical = typical.where(typical > 0, excess.mean(1, keepdim=True))
    excess = excess / typical.clamp(min=torch.finfo(excess.dtype).tiny)
    log_sharpness = torch.zeros_like(typical)
    step = 8.0
    for _ in range(_BISECTIONS):
        log_shares = (excess * -log_sharpness.exp()).clamp_(min=-60).log_softmax(1)
        entropy = -(log_shares.exp() * log_shares).sum(1, keepdim=True)
        log_sharpness += torch.where(entropy > math.log(perplexity), step, -step)
        step /= 2
    return log_shares.exp()
