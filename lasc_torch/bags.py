"""The ragged batch."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor


class Bags:
    """A batch of bags of descriptors, each with its own number of rows.

    Args:
        values: All descriptors, bag after bag, `(N, D)`.
        offsets: `B + 1` integers from 0 to N; bag `i` is `values[offsets[i]:offsets[i + 1]]`.
        xy: Positions `(N, 2)` as `(x, y)` in [0, 1], y down. A pyramid needs them.
        weights: A factor on each descriptor's code, `(N,)`, such as attention or saliency.

    An integer index gives that bag's `(N_i, D)` descriptors, and so does iteration. A slice or a
    sequence of integers gives `Bags`.

    Example:
        >>> bags = Bags.from_list([torch.zeros(5, 8), torch.zeros(2, 8)])
        >>> len(bags), bags.offsets.tolist(), bags[1].shape
        (2, [0, 5, 7], torch.Size([2, 8]))
    """

    def __init__(
        self,
        values: Tensor,
        offsets: Tensor | Sequence[int],
        xy: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> None:
        if values.ndim != 2:
            raise ValueError(f"values must have shape (N, D); got {tuple(values.shape)}")
        n = len(values)
        # Kept on the host, so that slicing a batch never waits for a GPU.
        self._bounds = tuple(
            map(operator.index, offsets.tolist() if isinstance(offsets, Tensor) else offsets)
        )
        if self._bounds[:1] != (0,) or self._bounds[-1] != n or min(self.lengths, default=0) < 0:
            raise ValueError(f"offsets must rise from 0 to the number of descriptors, {n}")
        for name, tensor, shape in (("xy", xy, (n, 2)), ("weights", weights, (n,))):
            if tensor is not None and (tensor.shape != shape or tensor.device != values.device):
                raise ValueError(
                    f"{name} must have shape {shape} and lie on {values.device}; "
                    f"got {tuple(tensor.shape)} on {tensor.device}"
                )
        self.values, self.xy, self.weights = values, xy, weights

    @classmethod
    def from_list(
        cls,
        values: Sequence[Tensor],
        xy: Sequence[Tensor] | None = None,
        weights: Sequence[Tensor] | None = None,
    ) -> Bags:
        """Join `(N_i, D)` tensors, with optional `(N_i, 2)` positions and `(N_i,)` weights."""
        return cls.cat(single_bags(values, xy, weights))

    @classmethod
    def cat(cls, parts: Sequence[Bags]) -> Bags:
        """Join batches end to end."""
        if not parts:
            raise ValueError("there are no bags to join; give at least one")
        if len(parts) == 1:
            return parts[0]
        widths = {part.values.shape[1] for part in parts}
        if len(widths) > 1:
            raise ValueError(f"all bags must have the same D; got {sorted(widths)}")

        def joined(name: str) -> Any:
            tensors = [t for part in parts if (t := getattr(part, name)) is not None]
            if 0 < len(tensors) < len(parts):
                raise ValueError(f"only some bags have {name}; give them for all or for none")
            return torch.cat(tensors) if tensors else None

        offsets = [0, *accumulate(n for part in parts for n in part.lengths)]
        return cls(joined("values"), offsets, joined("xy"), joined("weights"))

    @cached_property
    def offsets(self) -> Tensor:
        """Where each bag starts and the last one ends, `(B + 1,)`, on the values' device."""
        return torch.tensor(self._bounds, device="cpu").to(self.values.device, non_blocking=True)

    @property
    def lengths(self) -> list[int]:
        """The number of descriptors in each bag."""
        return [stop - start for start, stop in pairwise(self._bounds)]

    def to(self, *args: Any, **kwargs: Any) -> Bags:
        """Move or cast like `Tensor.to`. Positions and weights move, but keep their dtype."""
        values = self.values.to(*args, **kwargs)
        xy, weights = (t if t is None else t.to(values.device) for t in (self.xy, self.weights))
        return Bags(values, self._bounds, xy, weights)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[Tensor]:
        return (self.values[start:stop] for start, stop in pairwise(self._bounds))

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> Any:
        everything = range(len(self))
        if isinstance(index, slice):
            chosen = everything[index]
            if chosen.step != 1:
                return self[list(chosen)]
            bounds = self._bounds[chosen.start : chosen.start + len(chosen) + 1]
            rows = slice(bounds[0], bounds[-1])
            xy, weights = (t if t is None else t[rows] for t in (self.xy, self.weights))
            return Bags(self.values[rows], [bound - bounds[0] for bound in bounds], xy, weights)
        picks = torch.as_tensor(index, device=None if isinstance(index, Tensor) else "cpu")
        if picks.ndim == 0:
            i = everything[int(picks)]
            return self.values[self._bounds[i] : self._bounds[i + 1]]
        if picks.dtype == torch.bool:
            picks = torch.arange(len(self), device=picks.device)[picks]
        starts = [everything[i] for i in picks.tolist()]
        return Bags.cat([self[i : i + 1] for i in starts] or [self[:0]])

    def __repr__(self) -> str:
        n, dim = self.values.shape
        return f"Bags({len(self)} bags, {n} descriptors of {dim} dimensions, {self.values.device})"


def single_bags(
    values: Sequence[Tensor], xy: Sequence[Tensor] | None, weights: Sequence[Tensor] | None
) -> list[Bags]:
    """Each `(N_i, D)` tensor as a batch of one, without copying."""
    for name, extra in (("xy", xy), ("weights", weights)):
        if extra is not None and len(extra) != len(values):
            raise ValueError(f"{name} has {len(extra)} entries for {len(values)} bags")

    def entry(items: Sequence[Tensor] | None, i: int) -> Any:
        return None if items is None else torch.as_tensor(items[i])

    return [
        Bags(entry(values, i), (0, len(values[i])), entry(xy, i), entry(weights, i))
        for i in range(len(values))
    ]
