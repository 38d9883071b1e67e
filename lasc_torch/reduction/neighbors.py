"""Distances between rows, and t-SNE's affinities."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.ops.search_centers import search_centers


def as_left(points: Tensor, constant: float = 0.0) -> Tensor:
    """`as_left(a, c) @ as_right(b).T` is `|a - b|^2 + c`. Centre the points first."""
    return F.pad(torch.cat([points, points.square().sum(1, keepdim=True) + constant], 1), (0, 1), value=1)


def as_right(points: Tensor) -> Tensor:
    return torch.cat([F.pad(-2 * points, (0, 1), value=1), points.square().sum(1, keepdim=True)], 1)


def nearest_rows(queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The exact k nearest `rows` of each query: squared distances and indices, nearest first."""
    scores, indices, _ = search_centers(queries, rows, k, backend="torch")
    return scores.neg_().clamp_(min=0), indices


def pin_known_rows(
    places: Tensor, queries: Tensor, rows: Tensor, nearest: Tensor, embedding: Tensor
) -> Tensor:
    """A query that is a training row goes where that row went."""
    return torch.where((queries == rows[nearest]).all(1, keepdim=True), embedding[nearest], places)


def affinities(squared: Tensor, perplexity: float) -> Tensor:
    """A Gaussian over each row's squared distances, as wide as gives it this perplexity."""
    squared = squared - squared[:, :1]
    squared = squared / squared.mean(1, keepdim=True).clamp(min=torch.finfo(squared.dtype).tiny)
    log_sharpness, step = torch.zeros_like(squared[:, :1]), 8.0
    for _ in range(24):
        logs = (squared * -log_sharpness.exp()).clamp_(min=-60).log_softmax(1)
        too_wide = -(logs.exp() * logs).sum(1, keepdim=True) > math.log(perplexity)
        log_sharpness += torch.where(too_wide, step, -step)
        step /= 2
    return logs.exp()
