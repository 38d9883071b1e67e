"""The second step where labels decide how much each stream counts, and how it is normalised."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.learning.precision import full_precision
from lasc_torch.learning.shards import Shards, shard_rows
from lasc_torch.ops.scatter import gram_matrix
from lasc_torch.pipeline.codes import stored_rows
from lasc_torch.pipeline.sources import Batch, Source
from lasc_torch.svm.kernel_choice import can_choose, choose_mixture, samples_to_choose_on
from lasc_torch.svm.problems import Problems


@torch.no_grad()
def packed_sums(encoder: StreamEncoder, batch: Batch) -> Tensor:
    """All streams' sums of a batch, `(B, encoder.n_sums)`."""
    return encoder.pack(encoder.pooled_by(batch.pool))


@torch.no_grad()
@full_precision()
def choose(
    encoder: StreamEncoder, sums: Shards, problems: Problems, groups: Tensor | None, seed: int
) -> tuple[list[int], list[float]]:
    """Each stream's variant and share, as `with_choices` takes them.

    Args:
        encoder: Fitted streams, whose shares and settings are the prior.
        sums: The training items' `packed_sums`.
        problems: Their labels and weights.
        groups: A number for each item. Those that share one are held out together.
        seed: Decides which items the choice is made on, if there are very many.
    """
    prior = [0] * len(encoder.streams), [stream.share for stream in encoder.streams.values()]
    if not encoder.has_choices:
        return prior
    is_used = samples_to_choose_on(problems, seeded(seed))
    problems = problems.of_samples(is_used)
    groups = None if groups is None else groups.to(is_used.device)[is_used]
    if not can_choose(problems, groups):
        return prior
    sums_by_name = encoder.unpack(sums.rows(is_used))
    grams = [
        [gram_matrix(variant.normalize(sums_by_name[name])) for variant in stream.variants()]
        for name, stream in encoder.streams.items()
    ]
    return choose_mixture(grams, list(encoder.shares.values()), problems, groups)


@contextmanager
def chosen_and_stored_codes(
    encoder: StreamEncoder,
    source: Source,
    problems: Problems,
    groups: Tensor | None,
    seed: int,
    progress: bool,
) -> Iterator[tuple[StreamEncoder, Shards]]:
    """Pool every item once, `choose`, and hold the chosen encoder's codes for the length of a block."""
    device = source.device
    batches = (packed_sums(encoder, batch) for batch in source.counted("Encoding", progress))
    with stored_rows(batches, len(source), encoder.n_sums, device) as sums:
        chosen = encoder.with_choices(*choose(encoder, sums, problems, groups, seed))
        pieces = (piece for block in sums for piece in block.split(shard_rows(encoder.n_sums)))
        codes = (chosen.join(encoder.unpack(piece)).float() for piece in pieces)
        with stored_rows(codes, len(source), chosen.out_features, device) as stored:
            yield chosen, stored
