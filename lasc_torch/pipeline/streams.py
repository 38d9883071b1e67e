"""The pipeline's first two steps for several streams: a dictionary for each, and their shares in the code."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.progress import counted
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.learning.precision import full_precision
from lasc_torch.learning.shards import Shards, shard_rows
from lasc_torch.ops.scatter import gram_matrix
from lasc_torch.pipeline.codes import stored_rows
from lasc_torch.pipeline.sampling import even_quota
from lasc_torch.pipeline.stream_source import StreamSource
from lasc_torch.svm.kernel_choice import can_choose, choose_mixture, samples_to_choose_on
from lasc_torch.svm.problems import Problems

_MOST_SAMPLED_IMAGES = 500


def fit_dictionaries(
    encoder: StreamEncoder, source: StreamSource, *, seed: int, max_samples: int | None, progress: bool
) -> None:
    """Fit in place each stream that has no dictionary, on an even sample from one reading of the images."""
    encoder.to(source.device)
    blank = {name: stream for name, stream in encoder.pooling_streams.items() if not stream.encoder.is_fitted}
    if not blank:
        return
    generator = seeded(seed)
    chosen = source.select(random_places(len(source), _MOST_SAMPLED_IMAGES, generator).tolist())
    sizes = {name: _sample_size(stream, max_samples) for name, stream in blank.items()}
    quotas = {name: even_quota(chosen.sources[blank[name].features].lengths(), sizes[name]) for name in blank}
    samples: dict[str, list[Tensor]] = {name: [] for name in blank}
    for batch in counted(chosen.batches(), "Sampling descriptors", len(chosen), progress):
        for name, stream in blank.items():
            drawn = batch.sources[stream.features].sample(quotas[name], generator)
            samples[name] += [stream.channels_of(rows).contiguous() for rows in drawn]
    for name, stream in blank.items():
        stream.encoder.fit_batches(samples.pop(name), seed=seed, max_samples=sizes[name])
    encoder.share_dictionaries()


def _sample_size(stream: Stream, max_samples: int | None) -> int:
    if max_samples is None:
        return stream.max_samples or stream.encoder.default_max_samples
    return checks.integer("max_samples", max_samples, stream.encoder.size)


@contextmanager
def chosen_and_stored_codes(
    encoder: StreamEncoder,
    source: StreamSource,
    problems: Problems,
    groups: Tensor | None,
    *,
    seed: int,
    progress: bool,
) -> Iterator[tuple[StreamEncoder, Shards]]:
    """Pool every image once, choose the streams' shares and settings, and hold the codes that they give.

    Args:
        encoder: Fitted streams, whose shares and settings are the prior.
        source: The training images.
        problems: Their labels and weights.
        groups: A number for each image. Those that share one are held out together.
        seed: Decides which images the choice is made on, if there are very many.
        progress: Show a bar on standard error.

    Yields:
        The encoder that was chosen, and its codes of all the images.
    """
    device = source.device
    batches = counted(source.sums(encoder.to(device)), "Encoding", len(source), progress)
    with stored_rows(batches, len(source), encoder.n_sums, device) as sums:
        chosen = _chosen_encoder(encoder, sums, problems, groups, seed)
        pieces = (piece for block in sums for piece in block.split(shard_rows(encoder.n_sums)))
        codes = (chosen.join(encoder.unpack(piece)).float() for piece in pieces)
        with stored_rows(codes, len(source), chosen.out_features, device) as stored:
            yield chosen, stored


@torch.no_grad()
@full_precision()
def _chosen_encoder(
    encoder: StreamEncoder, sums: Shards, problems: Problems, groups: Tensor | None, seed: int
) -> StreamEncoder:
    is_used = samples_to_choose_on(problems, seeded(seed))
    problems = problems.of_samples(is_used)
    groups = None if groups is None else groups.to(is_used.device)[is_used]
    if not can_choose(problems, groups):
        return encoder
    sums_by_name = encoder.unpack(sums.rows(is_used))
    variants = {name: stream.variants() for name, stream in encoder.streams.items()}
    grams = [
        [gram_matrix(each.normalize(sums_by_name[name])) for each in variants[name]] for name in variants
    ]
    numbers, shares = choose_mixture(grams, list(encoder.shares.values()), problems, groups)
    encoders = {name: variants[name][number] for name, number in zip(variants, numbers, strict=True)}
    return encoder.with_choices(encoders, dict(zip(variants, shares, strict=True)))
