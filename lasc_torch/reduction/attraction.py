"""t-SNE's attraction: a sparse graph's sums of `p w (y_i - y_j)`, with `w = 1 / (1 + |y_i - y_j|^2)`."""

import torch
from torch import Tensor

from lasc_torch.backends.devices import tile_rows
from lasc_torch.backends.grouping import sum_runs

_SLOTS = 32


class Attraction:
    """A graph's edges, packed in rows of 32 so that the work is dense and needs no atomics.

    With rows of 2, the edges 0->4, 0->5, 0->6 and 1->7 lie like this. An empty slot has no strength.

        owners    tails      first_rows
        0         4  5       0
        0         6  .
        1         7  .       2

    Args:
        heads: The point that each edge pulls, in rising order, `(edges,)`.
        tails: The source that it pulls toward, `(edges,)`.
        strengths: Its p, `(edges,)`.
        n_points: How many points there are.
    """

    def __init__(self, heads: Tensor, tails: Tensor, strengths: Tensor, n_points: int) -> None:
        degrees = heads.bincount(minlength=n_points)
        n_rows = (degrees + _SLOTS - 1) // _SLOTS
        self.owners = torch.repeat_interleave(n_rows)
        self.first_rows = n_rows.cumsum(0) - n_rows
        first_edges = degrees.cumsum(0) - degrees
        places_in_head = torch.arange(len(heads), device=heads.device) - first_edges[heads]
        slots = _SLOTS * self.first_rows[heads] + places_in_head
        self.tails = tails.new_zeros(len(self.owners), _SLOTS, dtype=torch.int32)
        self.tails.view(-1)[slots] = tails.int()
        self.strengths = strengths.new_zeros(self.tails.shape)
        self.strengths.view(-1)[slots] = strengths

    def __call__(self, points: Tensor, sources: Tensor) -> Tensor:
        """The sum for each of `points`, `(n, d)`, over its edges to `sources`, `(N, d)`."""
        sources_by_axis = sources.T.contiguous()
        step = tile_rows(points, 2 * _SLOTS)
        row_sums = []
        for start in range(0, len(self.owners), step):
            rows = slice(start, start + step)
            offsets, inverse_w = self._edges(points, sources_by_axis, rows)
            weights = torch.div(self.strengths[rows], inverse_w, out=inverse_w)
            row_sums.append(offsets.mul_(weights).sum(2).T)
        return -self._by_point(torch.cat(row_sums))

    def masses(self) -> Tensor:
        """Each point's sum of p, `(n, 1)`."""
        return self._by_point(self.strengths.sum(1, keepdim=True))

    def divergence(self, points: Tensor, total_w: Tensor) -> float:
        """KL(P, Q), given the sum of w over all pairs."""
        _, inverse_w = self._edges(points, points.T.contiguous(), slice(None))
        return float(torch.xlogy(self.strengths, self.strengths * inverse_w * total_w).sum())

    def _edges(self, points: Tensor, sources_by_axis: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        """`y_j - y_i` by axis, `(d, rows, 32)`, and `1 / w`, `(rows, 32)`."""
        tails = self.tails[rows]
        offsets = points.new_empty(points.shape[1], *tails.shape)
        for coordinates, axis_offsets in zip(sources_by_axis, offsets, strict=True):
            torch.index_select(coordinates, 0, tails.view(-1), out=axis_offsets.view(-1))
        offsets -= points.index_select(0, self.owners[rows]).T[:, :, None]
        inverse_w = offsets[0].square().add_(1)
        for axis_offsets in offsets[1:]:
            inverse_w.addcmul_(axis_offsets, axis_offsets)
        return offsets, inverse_w

    def _by_point(self, row_sums: Tensor) -> Tensor:
        return sum_runs(row_sums, torch.arange(len(row_sums), device=row_sums.device), self.first_rows)
