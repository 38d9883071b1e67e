"""t-SNE's repulsion: sums over all pairs of points, with `w = 1 / (1 + |y_i - y_j|^2)`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.learning.precision import full_precision
from lasc_torch.reduction.neighbors import as_left, as_right

Field = Callable[[Tensor], Tensor]
"""Maps points `(n, d)` to `(n, d + 1)`: the sums over all sources of `w^2 (y_i - y_j)` and of `w`."""

_MOST_EXACT = 1000
_SOURCES_A_TILE = 2048
_WIDEST_SPACING = 0.4
_FEWEST_NODES = 64
_MOST_NODES = {1: 2**16, 2: 1536}
_NODES_A_STEP = 32
_STENCIL_SIDE = 4
_FIXED_POINT = 2**32


class _Grid(NamedTuple):
    n_nodes: int
    spacing: float


class Repulsion:
    """Builds the field of a set of sources.

    In one or two dimensions the sources are spread on a grid, which is convolved with the kernels
    by FFT and read back by interpolation. In three, or for few sources, the sum is exact, in tiles.
    """

    def __init__(self) -> None:
        self._last_spectra: tuple[_Grid, Tensor] | None = None

    def __call__(self, sources: Tensor, margin: float = 0.0) -> Field:
        """The field of `(N, d)` sources. It is right up to `margin` beyond their bounding box."""
        dim = sources.shape[1]
        if dim > 2 or len(sources) <= _MOST_EXACT:
            return _exact_field(sources)
        low, high = sources.T.contiguous().aminmax(dim=1)
        grid = _grid_for(float((high - low).max()) + 2 * margin, dim)
        corner = low - margin - grid.spacing

        def stencils_of(points: Tensor) -> tuple[Tensor, Tensor]:
            return _stencils((points - corner) / grid.spacing, grid.n_nodes)

        source_stencils = stencils_of(sources)
        values_at_nodes = self._convolved(_density(*source_stencils, grid, dim), grid)

        def field(points: Tensor) -> Tensor:
            nodes, weights = source_stencils if points is sources else stencils_of(points)
            samples = (values.index_select(0, nodes.flatten()).view_as(weights) for values in values_at_nodes)
            return torch.stack([sample.mul_(weights).sum(0) for sample in samples], 1)

        return field

    def _convolved(self, density: Tensor, grid: _Grid) -> Tensor:
        """The field at the nodes, `(d + 1, nodes)`. Padding to twice the side keeps it from wrapping."""
        dim = density.ndim
        if self._last_spectra is None or self._last_spectra[0] != grid:
            self._last_spectra = grid, _kernel_spectra(grid, density)
        spectrum = torch.fft.rfftn(density, [2 * grid.n_nodes] * dim) * self._last_spectra[1]
        if dim == 2:
            # The padding's rows are dropped before the second axis is transformed.
            spectrum = torch.fft.ifft(spectrum, dim=1)[:, : grid.n_nodes]
        return torch.fft.irfft(spectrum)[..., : grid.n_nodes].reshape(dim + 1, -1)


def _exact_field(sources: Tensor) -> Field:
    origin = sources.mean(0)
    centered = sources - origin
    step = min(len(sources), max(_SOURCES_A_TILE, tile_rows(sources, 1024)))
    right_tiles = as_right(centered).split(step)
    # With a one after the coordinates, one product gives both `sum w^2 y_j` and `sum w^2`.
    summand_tiles = F.pad(centered, (0, 1), value=1).split(step)

    def field_of_tile(points: Tensor) -> Tensor:
        left = as_left(points, 1)
        sums_of_w = points.new_zeros(len(points))
        sums = points.new_zeros(points.shape[1] + 1, len(points))
        for right, summands in zip(right_tiles, summand_tiles, strict=True):
            w = (right @ left.T).reciprocal_()
            sums_of_w += w.sum(0)
            sums.addmm_(summands.T, w.square_())
        return torch.cat([points * sums[-1:].T - sums[:-1].T, sums_of_w[:, None]], 1)

    @full_precision()
    def field(points: Tensor) -> Tensor:
        return torch.cat([field_of_tile(tile) for tile in (points - origin).split(tile_rows(points, step))])

    return field


def _grid_for(extent: float, dim: int) -> _Grid:
    """Sizes move in steps, so that the kernels' spectra last for many iterations."""
    extent = max(extent, 1e-6)
    n_steps = math.ceil((extent / _WIDEST_SPACING + _STENCIL_SIDE) / _NODES_A_STEP)
    n_nodes = min(_MOST_NODES[dim], max(_FEWEST_NODES, _NODES_A_STEP * n_steps))
    least_spacing = extent / (n_nodes - _STENCIL_SIDE)
    return _Grid(n_nodes, _WIDEST_SPACING * 2 ** math.ceil(math.log2(least_spacing / _WIDEST_SPACING)))


def _stencils(places: Tensor, n_nodes: int) -> tuple[Tensor, Tensor]:
    """The 4^d nodes around each place, and their weights in cubic interpolation. Both are `(4^d, n)`.

    A place of 5.25 has the nodes 4, 5, 6 and 7, at the offsets 1.25, 0.25, -0.75 and -1.75.
    """
    places = places.clamp(1, n_nodes - 2.001).T
    nodes = places.long()[:, None] + torch.arange(-1, 3, device=places.device)[:, None]
    second = places.frac()
    first = second + 1
    third = second - 1
    fourth = second - 2
    lagrange_polynomials = [
        second * third * fourth / -6,
        first * third * fourth / 2,
        first * second * fourth / -2,
        first * second * third / 6,
    ]
    weights = torch.stack(lagrange_polynomials, 1)
    if len(places) == 1:
        return nodes[0], weights[0]
    flat_nodes = nodes[0, :, None] * n_nodes + nodes[1]
    flat_weights = weights[0, :, None] * weights[1]
    return flat_nodes.flatten(0, 1), flat_weights.flatten(0, 1)


def _density(nodes: Tensor, weights: Tensor, grid: _Grid, dim: int) -> Tensor:
    """The sources spread on the grid. They are added as integers, which give the same bits in any order."""
    counts = nodes.new_zeros(grid.n_nodes**dim)
    counts.index_add_(0, nodes.flatten(), (weights.flatten() * _FIXED_POINT).long())
    return (counts.to(weights.dtype) / _FIXED_POINT).view([grid.n_nodes] * dim)


def _kernel_spectra(grid: _Grid, density: Tensor) -> Tensor:
    """The transforms of `w^2` times each axis of the offset, and of `w`, on the padded grid."""
    dim = density.ndim
    side = 2 * grid.n_nodes
    steps = torch.fft.fftfreq(side, 1 / (side * grid.spacing), device=density.device).to(density.dtype)
    offsets = torch.stack(torch.meshgrid(*[steps] * dim, indexing="ij"))
    w = 1 / (1 + offsets.square().sum(0, keepdim=True))
    return torch.fft.rfftn(torch.cat([offsets * w * w, w]), dim=tuple(range(-dim, 0)))
