"""SMACOF: stress is lowered by repeating the Guttman transform, over tiles of the target distances.

With `r_ij = target_ij / |y_i - y_j|`, the transform is `y_i <- sum_j r_ij (y_i - y_j) / N`.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.ops.scatter import column_means
from lasc_torch.reduction.neighbors import as_left, as_right, distances

_CACHE_BYTES = 1_800_000_000
_TILE_SIDES = (768, 8192)
_PLACING_STEPS = 30


class Targets:
    """The tiles of the distance matrix on and above its diagonal. As many as fit are kept in memory.

    Args:
        rows: The features, `(N, D)`, or the distances themselves, `(N, N)`.
        precomputed: Whether `rows` holds the distances.
    """

    def __init__(self, rows: Tensor, precomputed: bool) -> None:
        self.rows = rows
        self.precomputed = precomputed
        self.mean = column_means(rows).to(rows.dtype)
        smallest, largest = _TILE_SIDES
        side = min(largest, max(smallest, tile_rows(rows, 4096)))
        self.spans = [slice(start, start + side) for start in range(0, len(rows), side)]
        self.kept: dict[tuple[int, int], Tensor] = {}
        # One block: tiles kept among short-lived ones would fragment the heap by half as much again.
        triangle = 0 if precomputed else len(rows) * (len(rows) + min(side, len(rows))) // 2
        self.room = rows.new_empty(min(triangle, _CACHE_BYTES // rows.element_size()))

    def __iter__(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """Each tile's rows, its columns and its distances."""
        for i, down in enumerate(self.spans):
            for across in self.spans[i:]:
                yield down, across, self._tile(down, across)

    def _tile(self, down: slice, across: slice) -> Tensor:
        if self.precomputed:
            return self.rows[down, across]
        corner = down.start, across.start
        if corner in self.kept:
            return self.kept[corner]
        tile = distances(self.rows[down] - self.mean, self.rows[across] - self.mean)
        if down == across:
            tile.fill_diagonal_(0)
        size = tile.numel()
        if size <= len(self.room):
            self.kept[corner] = self.room[:size].view(tile.shape).copy_(tile)
            self.room = self.room[size:]
        return tile


def minimize_stress(targets: Targets, points: Tensor, max_iter: int, eps: float) -> tuple[Tensor, int]:
    """Move `(N, d)` points until a step lowers stress by less than `eps` of the squared distances.

    Returns:
        The points, and the number of steps taken.
    """
    previous = torch.inf
    for n_steps in range(1, max_iter + 1):
        points = points - points.mean(0)
        moved = _guttman(targets, points)
        # Stress, less a constant and over N, follows from the step with no pass of its own.
        squared_size = float(points.double().square().sum())
        varying_stress = squared_size - 2 * float((points.double() * moved).sum())
        points = moved
        if abs(previous - varying_stress) <= eps * squared_size:
            return points, n_steps
        previous = varying_stress
    return points, max_iter


def stress(targets: Targets, points: Tensor) -> float:
    """The sum over pairs of the squared error in distance."""
    total = points.new_zeros((), dtype=torch.float64)
    for down, across, tile in targets:
        errors = distances(points[down], points[across]).sub_(tile).square_()
        total += errors.fill_diagonal_(0).sum() / 2 if down == across else errors.sum()
    return float(total)


def place(targets: Tensor, embedding: Tensor, inverse: Tensor) -> Tensor:
    """Triangulate new points in a fixed embedding, then refine each by itself.

    Args:
        targets: Their distances to the embedded rows, `(n, N)`.
        embedding: Centred, `(N, d)`.
        inverse: Its pseudo-inverse, `(d, N)`.

    Returns:
        `(n, d)`.
    """
    excess = embedding.square().sum(1) - targets.square()
    points = (excess - excess.mean(1, keepdim=True)) @ inverse.T / 2
    right = as_right(embedding)
    floor = _least_squared_distance(embedding)
    for _ in range(_PLACING_STEPS):
        ratios = (as_left(points) @ right.T).clamp_(min=floor).rsqrt_().mul_(targets)
        points = (points * ratios.sum(1, keepdim=True) - ratios @ embedding) / len(embedding)
    return points


def _guttman(targets: Targets, points: Tensor) -> Tensor:
    """One step from centred `points`."""
    left = as_left(points)
    right = as_right(points)
    floor = _least_squared_distance(points)
    # With a row of ones below the coordinates, one product gives both `sum r y` and `sum r`.
    summands = F.pad(points, (0, 1), value=1).T.contiguous()
    sums = torch.zeros_like(summands)
    for down, across, tile in targets:
        ratios = (left[down] @ right[across].T).clamp_(min=floor).rsqrt_().mul_(tile)
        sums[:, across] += summands[:, down] @ ratios
        if down != across:
            sums[:, down] += summands[:, across] @ ratios.T
    return (points * sums[-1:].T - sums[:-1].T) / len(points)


def _least_squared_distance(points: Tensor) -> float:
    """Squared distances below this are lost to rounding."""
    limits = torch.finfo(points.dtype)
    return max(limits.tiny, 4 * limits.eps * float(points.square().sum(1).mean()))
