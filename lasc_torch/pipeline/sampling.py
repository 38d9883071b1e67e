"""The first step: draw an even sample from a source, and fit the dictionaries on it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.progress import counted
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import ONLY, StreamEncoder, in_channels
from lasc_torch.pipeline.blurring import blurred
from lasc_torch.pipeline.sources import Source

MOST_SAMPLED_BAGS = 2000
# Each of several streams has a small dictionary, and an image costs the time of all their extractors.
_MOST_SAMPLED_FOR_STREAMS = 500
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


class Need(NamedTuple):
    """The rows that one dictionary is to be fitted on."""

    size: int
    extractor: str = ONLY
    channels: tuple[int, int] | None = None


@dataclass(frozen=True)
class Sample:
    """The plan of a sample. Its parts can be drawn in any order and by any process, to the same rows.

    Attributes:
        parts: The items to draw from. One reading of them serves all needs.
        needs: What is drawn.
        quotas: For each need, the most rows to take from one bag.
        seed: Decides which.
    """

    parts: list[Source]
    needs: Sequence[Need]
    quotas: list[int]
    seed: int

    @classmethod
    def plan(cls, source: Source, needs: Sequence[Need], seed: int, n_streams: int = 1) -> Self:
        """Plan for each need's size, or up to one more for each bag, as evenly as the bags allow."""

        def choose(n_items: int) -> tuple[Source, list[list[int]]]:
            chosen = source.select(random_places(len(source), n_items, seeded(seed)).tolist())
            return chosen, [chosen.lengths(need.extractor) for need in needs]

        chosen, lengths = choose(MOST_SAMPLED_BAGS if n_streams == 1 else _MOST_SAMPLED_FOR_STREAMS)
        shortage = max(need.size / max(1, sum(each)) for need, each in zip(needs, lengths, strict=True))
        if shortage > 1 and len(chosen) < len(source):
            # The bags are short, so take as many more as make up the sample, and a margin.
            chosen, lengths = choose(math.ceil(1.2 * len(chosen) * shortage))
        quotas = [even_quota(each, need.size) for need, each in zip(needs, lengths, strict=True)]
        return cls(chosen.split(BAGS_IN_A_PART), needs, quotas, seed)

    def draw_part(self, number: int) -> Iterator[list[Tensor]]:
        """One part in batches, each with the `(N, D)` rows for every need."""
        generators = [seeded((self.seed * 2**20 + number) % 2**63) for _ in self.needs]
        for batch in self.parts[number].batches():
            yield [
                in_channels(batch.sample(need.extractor, quota, generator), need.channels).contiguous()
                for need, quota, generator in zip(self.needs, self.quotas, generators, strict=True)
            ]

    def draw(self, progress: bool = False) -> Iterator[list[Tensor]]:
        """All parts, as `draw_part` gives them."""
        n_items = sum(map(len, self.parts))
        for number, _ in enumerate(counted(self.parts, "Sampling descriptors", n_items, progress)):
            yield from self.draw_part(number)


def needs_of(encoder: StreamEncoder, max_samples: int | None) -> dict[str, Need]:
    """What each stream needs that has no dictionary yet. None leaves the size to the stream."""
    needs = {}
    for name, stream in encoder.pooling_streams.items():
        if not stream.encoder.is_fitted:
            size = stream.max_samples or stream.encoder.default_max_samples
            if max_samples is not None:
                size = checks.integer("max_samples", max_samples, stream.encoder.size)
            needs[name] = Need(size, stream.features, stream.channels)
    return needs


def fit_dictionaries(
    encoder: Encoder | StreamEncoder,
    source: Source,
    *,
    seed: int,
    max_samples: int | None = None,
    progress: bool = False,
    blur: bool = False,
) -> None:
    """Move `encoder` to the source's device, and fit in place each dictionary that it lacks.

    Args:
        encoder: One, or several streams.
        source: The training items.
        seed: Decides the sample and the dictionaries' start.
        max_samples: The size of each sample, if the bags hold as much. By default the encoder's own choice.
        progress: Show a bar on standard error.
        blur: Fit on the `blurred` sample.
    """
    streams = StreamEncoder.of(encoder).to(source.device)
    needs = needs_of(streams, max_samples)
    if not needs:
        return
    sample = Sample.plan(source, list(needs.values()), seed, len(streams.streams))
    waiting: list[list[Tensor]] = [[] for _ in range(len(needs) - 1)]

    # The first sample goes straight into its encoder, and so is in memory only once.
    def first_sample() -> Iterator[Tensor]:
        for first, *others in sample.draw(progress):
            for batches, rows in zip(waiting, others, strict=True):
                batches.append(rows)
            yield first

    for (name, need), batches in zip(needs.items(), [first_sample(), *waiting], strict=True):
        if blur:
            batches = [blurred(torch.cat(list(batches)), seed)]
        streams.streams[name].encoder.fit_batches(batches, seed=seed, max_samples=need.size)
    streams.share_dictionaries()
