"""The second step where labels decide how much each stream counts, and how it is normalised."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support.seeds import seeded
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.encoders.symmetric_lasc import SymmetricLASC
from lasc_torch.learning.precision import full_precision
from lasc_torch.learning.shards import Shards, shard_rows
from lasc_torch.ops.scatter import gram_matrix
from lasc_torch.pipeline.codes import stored_rows
from lasc_torch.pipeline.sources import Batch, Source
from lasc_torch.svm.kernel_choice import (
    FEWEST_IN_A_CLASS_TO_CHOOSE,
    can_choose,
    choose_mixture,
    samples_to_choose_on,
)
from lasc_torch.svm.problems import Problems

# Between mirrored arrows it is -0.2 to -0.7, and between classes of photos seldom below -0.1.
_MOST_COSINE_OF_OTHER_HANDS = -0.15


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
    prior = [stream.share for stream in encoder.streams.values()]
    if not encoder.has_choices:
        return [0], prior
    is_used = samples_to_choose_on(problems, seeded(seed))
    problems = problems.of_samples(is_used)
    groups = None if groups is None else groups.to(is_used.device)[is_used]
    sums_by_name = encoder.unpack(sums.rows(is_used))
    offered = {
        name: _offered(stream, sums_by_name[name], problems) for name, stream in encoder.streams.items()
    }
    if not can_choose(problems, groups):
        return [next(iter(variants)) for variants in offered.values()], prior
    grams = [
        [gram_matrix(variant.normalize(sums_by_name[name])) for variant in variants.values()]
        for name, variants in offered.items()
    ]
    chosen, shares = choose_mixture(grams, list(encoder.shares.values()), problems, groups)
    return [list(variants)[place] for variants, place in zip(offered.values(), chosen, strict=True)], shares


def _offered(stream: Stream, sums: Tensor, problems: Problems) -> dict[int, Encoder]:
    """The stream's variants by number, or only the one that keeps hands apart, if small classes need it."""
    variants = dict(enumerate(stream.variants()))
    for number, variant in variants.items():
        if not (number and isinstance(variant, SymmetricLASC) and variant.invariance == "none"):
            continue
        if _has_small_mirror_classes(variant, sums, problems):
            return {number: variant}
    return variants


def _has_small_mirror_classes(handed: SymmetricLASC, sums: Tensor, problems: Problems) -> bool:
    """Whether a class that is too small to validate on is the mirror image of another.

    The two are then nearest in the part of the code that mirroring keeps, and opposed in the rest.
    """
    marks = torch.from_numpy(problems.marks()).T.to(sums)
    is_small = marks.sum(1) < FEWEST_IN_A_CLASS_TO_CHOOSE
    if not is_small.any():
        return False
    codes, mirrored = (marks @ handed.normalize(each) for each in (sums, handed._mirrored(sums)))
    kept, flipped = F.normalize(codes + mirrored), F.normalize(codes - mirrored)
    nearest = (kept @ kept.T).fill_diagonal_(-torch.inf).argmax(1)
    return bool((is_small & ((flipped * flipped[nearest]).sum(1) < _MOST_COSINE_OF_OTHER_HANDS)).any())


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
