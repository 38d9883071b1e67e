"""The first step: draw an even sample from a source, and fit a dictionary on it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.progress import counted
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.encoders.base import Encoder
from lasc_torch.pipeline.sources import Source

MOST_SAMPLED_BAGS = 2000
BAGS_IN_A_PART = 64


def even_quota(lengths: Sequence[int], size: int) -> int:
    """The least quota for each bag that gives `size` rows in all, or else every row.

    What short bags lack, the longer ones make up.

    Example:
        >>> even_quota([10, 500, 900], size=300)  # 10 + 145 + 145
        145
    """
    wanted = size
    for n_short, length in enumerate(sorted(lengths)):
        n_others = len(lengths) - n_short
        if length * n_others >= wanted:
            return math.ceil(wanted / n_others)
        wanted -= length
    return max(1, *lengths)


@dataclass(frozen=True)
class Sample:
    """The plan of a sample. Its parts can be drawn in any order and by any process, to the same rows.

    Attributes:
        parts: The bags to draw from.
        quota: The most rows to take from one bag.
        seed: Decides which.
    """

    parts: list[Source]
    quota: int
    seed: int

    @classmethod
    def plan(cls, source: Source, size: int, seed: int) -> Self:
        """Plan for `size` rows, or up to one more for each bag, as evenly from the bags as they allow."""
        chosen = source.select(random_places(len(source), MOST_SAMPLED_BAGS, seeded(seed)).tolist())
        lengths = chosen.lengths()
        if sum(lengths) < size and len(chosen) < len(source):
            # The bags are short, so take as many more as make up the sample, and a margin.
            n_bags = math.ceil(1.2 * len(chosen) * size / max(1, sum(lengths)))
            chosen = source.select(random_places(len(source), n_bags, seeded(seed)).tolist())
            lengths = chosen.lengths()
        return cls(chosen.split(BAGS_IN_A_PART), even_quota(lengths, size), seed)

    def draw_part(self, number: int) -> Iterator[Tensor]:
        """The rows of one part, in `(N, D)` batches."""
        generator = seeded((self.seed * 2**20 + number) % 2**63)
        return self.parts[number].sample(self.quota, generator)

    def draw(self, progress: bool = False) -> Iterator[Tensor]:
        """All rows, in `(N, D)` batches."""
        n_bags = sum(map(len, self.parts))
        for number, _ in enumerate(counted(self.parts, "Sampling descriptors", n_bags, progress)):
            yield from self.draw_part(number)


def fit_dictionary(
    encoder: Encoder, source: Source, *, seed: int, max_samples: int | None = None, progress: bool = False
) -> Encoder:
    """Fit `encoder` in place on an even sample of `source`, and move it to the source's device.

    The sample is in memory once, and only until this returns.

    Args:
        encoder: It is fitted afresh.
        source: The training bags.
        seed: Decides the sample and the dictionary's start.
        max_samples: The sample's size, if the bags hold as much. By default the encoder's own choice.
        progress: Show a bar on standard error.

    Returns:
        The encoder.
    """
    size = encoder.default_max_samples if max_samples is None else max_samples
    sample = Sample.plan(source, checks.integer("max_samples", size, encoder.size), seed)
    return encoder.to(source.device).fit_batches(sample.draw(progress), seed=seed, max_samples=size)
