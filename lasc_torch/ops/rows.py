"""What an encoder's formula works on: flat descriptors, each with the segment that it pools into."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Rows:
    """The descriptors of several bags, as one matrix.

    A segment is one region of one bag. With two regions, a descriptor in region 1 of bag 3 has the
    segment `3 * 2 + 1 = 7`.

    Attributes:
        values: Descriptors, `(N, D)`.
        weights: A factor on each row's code, `(N,)`, or None for ones.
        segments: `bag * n_regions + region` for each row, `(N,)`.
        n_bags: The number of bags.
        n_regions: The number of regions that the pyramid cuts a bag into.
        bag_length: The number of rows in every bag, if that is known to be the same.
    """

    values: Tensor
    weights: Tensor | None
    segments: Tensor
    n_bags: int
    n_regions: int
    bag_length: int | None = None

    @property
    def n_segments(self) -> int:
        return self.n_bags * self.n_regions

    def weighted(self, amounts: Tensor) -> Tensor:
        """`amounts`, `(N, k)`, times each row's weight."""
        return amounts if self.weights is None else amounts * self.weights[:, None]
