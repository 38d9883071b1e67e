"""What an encoder's formula works on: flat descriptors, each with the segment that it pools into."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lasc_torch.ops.memory import large_empty


@dataclass
class Rows:
    values: Tensor
    """Descriptors, `(N, D)`."""
    weights: Tensor | None
    """A factor on each row's code, `(N,)`."""
    segments: Tensor
    """`bag * n_regions + region` for each row, `(N,)`."""
    n_bags: int
    n_regions: int
    bag_length: int | None = None
    """The number of rows in every bag, if that is known to be the same."""

    @property
    def n_segments(self) -> int:
        return self.n_bags * self.n_regions

    def weighted(self, amounts: Tensor) -> Tensor:
        return amounts if self.weights is None else amounts * self.weights[:, None]

    def select(self, rows: Tensor) -> "Rows":
        weights = self.weights if self.weights is None else self.weights[rows]
        out = None if self.values.requires_grad else large_empty(self.values, len(rows), self.values.shape[1])
        values = torch.index_select(self.values, 0, rows, out=out)
        return Rows(values, weights, self.segments.index_select(0, rows), self.n_bags, self.n_regions)

    def with_blanks_merged(self) -> "Rows":
        """The same sums from fewer rows: a segment's all-zero rows become one, with their weight.

        Flat parts of a photo give such rows, often a sixth of them.
        """
        # One cache line rules most rows out.
        blanks = (self.values[:, -16:].sum(1) == 0).nonzero().squeeze(1)
        blanks = blanks[self.values.index_select(0, blanks).abs_().sum(1) == 0]
        if len(blanks) < len(self.values) / 10 + self.n_segments:
            return self
        weights = self.values.new_ones(len(self.values)) if self.weights is None else self.weights
        segments = self.segments[blanks]
        merged = weights.new_zeros(self.n_segments).index_add_(0, segments, weights[blanks])
        chosen = blanks.new_full((self.n_segments,), -1).scatter_reduce_(0, segments, blanks, "amax")
        chosen, merged = chosen[chosen >= 0], merged[chosen >= 0]
        keep = torch.ones_like(weights, dtype=torch.bool).index_fill_(0, blanks, False)
        kept = keep.index_fill_(0, chosen, True).nonzero().squeeze(1)
        return replace(self, weights=weights.index_put((chosen,), merged)).select(kept)
