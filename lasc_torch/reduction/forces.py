"""t-SNE's two forces, with `w = 1 / (1 + |y_i - y_j|^2)`."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import sum_runs
from lasc_torch.reduction.neighbors import as_left, as_right

Field = Callable[[Tensor], Tensor]
"""Maps points `(n, d)` to `(n, d + 1)`: the sums over all sources of `w^2 (y_i - y_j)` and of `w`."""

_SLOTS = 32
_MOST_EXACT = 1000
_WIDEST_SPACING = 0.4
_FEWEST_NODES = 64
_MOST_NODES = {1: 2**16, 2: 1536}
_FIXED_POINT = 2**32


class Attraction:
    """The sum over a sparse graph of `p w (y_i - y_j)`.

    Each point's edges are packed in rows of 32, so that the work is dense and needs no atomics.
    """

    def __init__(self, heads: Tensor, tails: Tensor, strengths: Tensor, n: int) -> None:
        """The edges come sorted by their heads."""
        degrees = heads.bincount(minlength=n)
        n_rows = -(-degrees // _SLOTS)
        self.starts, self.owners = n_rows.cumsum(0) - n_rows, torch.repeat_interleave(n_rows)
        shifts = self.starts * _SLOTS - (degrees.cumsum(0) - degrees)
        slots = torch.arange(len(heads), device=heads.device) + shifts[heads]
        self.tails = tails.new_zeros(len(self.owners), _SLOTS, dtype=torch.int32)
        self.strengths = strengths.new_zeros(self.tails.shape)
        self.tails.view(-1)[slots], self.strengths.view(-1)[slots] = tails.int(), strengths

    def _edges(self, points: Tensor, sources: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        """`y_j - y_i` by axis, `(d, rows, 32)`, and `1 / w`."""
        tails = self.tails[rows]
        offsets = points.new_empty(points.shape[1], *tails.shape)
        for axis, out in zip(sources, offsets, strict=True):
            torch.index_select(axis, 0, tails.view(-1), out=out.view(-1))
        offsets -= points.index_select(0, self.owners[rows]).T[:, :, None]
        squared = offsets[0].square().add_(1)
        for axis in offsets[1:]:
            squared.addcmul_(axis, axis)
        return offsets, squared

    def __call__(self, points: Tensor, sources: Tensor) -> Tensor:
        sources, step, sums = sources.T.contiguous(), tile_rows(points, 2 * _SLOTS), []
        for rows in (slice(i, i + step) for i in range(0, len(self.owners), step)):
            offsets, squared = self._edges(points, sources, rows)
            sums.append(offsets.mul_(torch.div(self.strengths[rows], squared, out=squared)).sum(2).T)
        return -self._by_point(torch.cat(sums))

    def _by_point(self, rows: Tensor) -> Tensor:
        return sum_runs(rows, torch.arange(len(rows), device=rows.device), self.starts)

    def masses(self) -> Tensor:
        """Each point's sum of `p`, `(n, 1)`."""
        return self._by_point(self.strengths.sum(1, keepdim=True))

    def divergence(self, points: Tensor, total: Tensor) -> float:
        """KL(P, Q), given the sum of `w` over all pairs."""
        squared = self._edges(points, points.T.contiguous(), slice(None))[1]
        return float(torch.xlogy(self.strengths, self.strengths * squared * total).sum())


def _exact_field(sources: Tensor) -> Field:
    origin = sources.mean(0)
    right, charges = as_right(sources - origin), F.pad(sources - origin, (0, 1), value=1)
    columns = min(len(sources), 2048 if sources.is_cpu else 2**15)

    def field(points: Tensor) -> Tensor:
        parts = []
        for some in (points - origin).split(tile_rows(points, columns)):
            left, sums = as_left(some, 1), some.new_zeros(charges.shape[1], len(some))
            totals = some.new_zeros(len(some))
            for block, charge in zip(right.split(columns), charges.split(columns), strict=True):
                w = (block @ left.T).reciprocal_()
                totals += w.sum(0)
                sums.addmm_(charge.T, w.square_())
            parts.append(torch.cat([some * sums[-1:].T - sums[:-1].T, totals[:, None]], 1))
        return torch.cat(parts)

    return field


def _stencils(places: Tensor, n_nodes: int) -> tuple[Tensor, Tensor]:
    """The 4^d grid nodes around each place, and their weights in cubic interpolation."""
    places = places.clamp(1, n_nodes - 2.001).T
    t, first = places.frac(), places.long() - 1
    a, b, c = t + 1, t - 1, t - 2
    weights = torch.stack([t * b * c / -6, a * b * c / 2, a * t * c / -2, a * t * b / 6], 1)
    nodes = first[:, None] + torch.arange(4, device=places.device)[:, None]
    if len(places) == 1:
        return nodes[0], weights[0]
    nodes, weights = nodes[0, :, None] * n_nodes + nodes[1], weights[0, :, None] * weights[1]
    return nodes.flatten(0, 1), weights.flatten(0, 1)


class Repulsion:
    """Builds the field of a set of sources.

    In one or two dimensions the sources are spread on a grid, which is convolved with the kernels
    by FFT and read back by interpolation. In three, or for few sources, the sum is exact, in tiles.
    """

    def __init__(self) -> None:
        self._grid: tuple[int, float] | None = None

    def _kernels(self, n_nodes: int, spacing: float, like: Tensor) -> Tensor:
        if self._grid != (n_nodes, spacing):
            dim = like.shape[1]
            steps = torch.fft.fftfreq(2 * n_nodes, 1 / (2 * n_nodes * spacing), device=like.device)
            offsets = torch.stack(torch.meshgrid(*[steps.to(like.dtype)] * dim, indexing="ij"))
            w = 1 / (1 + offsets.square().sum(0, keepdim=True))
            self._spectra: Tensor = torch.fft.rfftn(
                torch.cat([offsets * w * w, w]), dim=tuple(range(-dim, 0))
            )
            self._grid = n_nodes, spacing
        return self._spectra

    def __call__(self, sources: Tensor, margin: float = 0.0) -> Field:
        """The field is right up to `margin` beyond the sources' bounding box."""
        dim = sources.shape[1]
        if dim > 2 or len(sources) <= _MOST_EXACT:
            return _exact_field(sources)
        low, high = sources.T.contiguous().aminmax(dim=1)
        extent = max(float((high - low).max()) + 2 * margin, 1e-6)
        # Sizes move in steps, so that the kernels' spectra last for many iterations.
        n_nodes = min(
            _MOST_NODES[dim], max(_FEWEST_NODES, 32 * math.ceil((extent / _WIDEST_SPACING + 4) / 32))
        )
        spacing = _WIDEST_SPACING * 2 ** math.ceil(math.log2(extent / (n_nodes - 4) / _WIDEST_SPACING))
        corner = low - margin - spacing
        own = _stencils((sources - corner) / spacing, n_nodes)
        # Integers add up to the same bits in any order.
        charges = own[0].new_zeros(n_nodes**dim)
        charges.index_add_(0, own[0].flatten(), (own[1].flatten() * _FIXED_POINT).long())
        density = (charges.to(sources.dtype) / _FIXED_POINT).view([n_nodes] * dim)
        spectrum = torch.fft.rfftn(density, [2 * n_nodes] * dim) * self._kernels(n_nodes, spacing, sources)
        if dim == 2:
            spectrum = torch.fft.ifft(spectrum, dim=1)[:, :n_nodes]
        grids = torch.fft.irfft(spectrum)[..., :n_nodes].reshape(dim + 1, -1)

        def field(points: Tensor) -> Tensor:
            nodes, weights = own if points is sources else _stencils((points - corner) / spacing, n_nodes)
            samples = (grid.index_select(0, nodes.flatten()).view_as(weights) for grid in grids)
            return torch.stack([sample.mul_(weights).sum(0) for sample in samples], 1)

        return field
