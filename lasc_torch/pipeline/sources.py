"""A source: bags in a fixed order, which can be read any number of times."""

import copy
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Self

import torch
from torch import Tensor

from lasc_torch._support.progress import counted
from lasc_torch._support.seeds import random_rows
from lasc_torch.bags import Bags
from lasc_torch.encoders.streams import ONLY, Stream

BATCH_FLOATS = 2**22
_MOST_BAGS_IN_A_BATCH = 256


class Batch:
    """A few of a source's items. A task says only what to compute for one."""

    def __init__(self, bags: Bags) -> None:
        self._bags = bags

    def __len__(self) -> int:
        return len(self._bags)

    def bags(self, extractor: str = ONLY) -> Bags:
        """Their descriptors."""
        return self._bags

    def sample(self, extractor: str, quota: int, generator: torch.Generator) -> Tensor:
        """At most `quota` random rows of each bag, `(N, D)`. A row of weight zero is as good as absent."""
        bags = self.bags(extractor)
        descriptors = list(bags)
        if bags.weights is not None:
            weights = bags.weights.split(bags.lengths)
            descriptors = [rows[weight != 0] for rows, weight in zip(descriptors, weights, strict=True)]
        return torch.cat([random_rows(rows, quota, generator) for rows in descriptors])

    def pool(self, stream: Stream) -> Tensor:
        """A stream's sums."""
        return stream.pool(self.bags(stream.features))


class Source:
    """Items that each give a bag under every extractor. A subclass writes `lengths` and `batches`.

    Attributes:
        places: Which of the items that the source was made from it reads, in order.
        device: Where the bags lie.
    """

    def __init__(self, n_items: int, device: torch.device) -> None:
        self.places = list(range(n_items))
        self.device = device

    def __len__(self) -> int:
        return len(self.places)

    def select(self, rows: Iterable[int]) -> Self:
        """A source of the bags with these numbers. It shares whatever this one has read and kept."""
        part = copy.copy(self)
        part.places = [self.places[row] for row in rows]
        return part

    def split(self, size: int) -> list[Self]:
        """Consecutive parts of `size` bags; the last may be shorter."""
        rows = range(len(self))
        return [self.select(rows[start : start + size]) for start in rows[::size]]

    def lengths(self, extractor: str = ONLY) -> list[int]:
        """The number of descriptors in each bag."""
        raise NotImplementedError

    def batches(self) -> Iterator[Batch]:
        """All items in order, a few at a time."""
        raise NotImplementedError

    def counted(self, title: str, progress: bool) -> Iterator[Batch]:
        """`batches`, with their progress in the log and, on request, on a bar."""
        return counted(self.batches(), title, len(self), progress)


def batched(single_bags: Iterable[Bags]) -> Iterator[Bags]:
    """Join small bags, and pass large ones on without a copy. Only bags with the same extras are joined."""
    for _, alike in groupby(
        single_bags, lambda bag: (bag.xy is None, bag.weights is None, bag.values.device)
    ):
        batch: list[Bags] = []
        n_floats = 0
        for bag in alike:
            batch.append(bag)
            n_floats += bag.values.numel()
            if n_floats >= BATCH_FLOATS or len(batch) == _MOST_BAGS_IN_A_BATCH:
                yield Bags.cat(batch)
                batch = []
                n_floats = 0
        if batch:
            yield Bags.cat(batch)
