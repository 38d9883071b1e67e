"""A split's first stage: the pipeline's sample and dictionary, cached, and shared among processes."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from lasc_torch._support import distributed
from lasc_torch._support.progress import each_counted
from lasc_torch.backends.registry import using
from lasc_torch.bags import Bags
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import ONLY, StreamEncoder
from lasc_torch.experiments.cache import fetch, store
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.plans import Plan, grouped
from lasc_torch.features.augment import N_COPIES, with_altered_copies
from lasc_torch.learning.shards import write_shard
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import Sample
from lasc_torch.pipeline.sources import Batch, Source
from lasc_torch.tasks.classify.presets import without_advice_on_sizes


def fit_dictionaries(job: Job, plans: list[Plan], train: ImageSource, seed: int) -> None:
    """Put in the cache each of the plans' dictionaries that is not there."""
    distinct = [group[0] for group in grouped(plans, lambda plan: plan.dictionary_key)]
    missing = [
        plan for plan in distinct if plan.needs and not job.is_done(job.cache.kept(plan.dictionary_key))
    ]
    for group in grouped(missing, lambda plan: plan.sample_key):
        files_by_need = _sample_files(job, group[0], train, seed)
        for plan in each_counted(group, "Fitting dictionaries"):
            encoders = _encoders_to_fit(plan).to(job.device)
            with job.watch("dictionary"), without_advice_on_sizes(plan.variant.method.preset):
                for encoder, (name, need), files in zip(
                    encoders, plan.needs.items(), files_by_need, strict=True
                ):
                    rows = (torch.from_numpy(np.load(file)) for file in files)
                    with using(plan.blank.streams[name].encoder.backend):
                        cast(Encoder, encoder).fit_batches(rows, seed=seed, max_samples=need.size)
            if distributed.is_first():
                store(job.cache.kept(plan.dictionary_key), encoders.state_dict())
        distributed.wait_for_all()


def fitted_encoder(job: Job, plan: Plan) -> StreamEncoder:
    """The plan's streams, with their dictionaries from the cache."""
    fitted = _encoders_to_fit(plan).to(job.device)
    if plan.needs:
        fitted.load_state_dict(fetch(job.cache.kept(plan.dictionary_key), job.device))
    dictionaries: dict[str, Any] = dict(zip(plan.needs, fitted, strict=True))
    streams = {}
    for name, stream in plan.blank.streams.items():
        # The plan's own encoder may be on the meta device, so build it for real.
        encoder = type(stream.encoder)(**stream.encoder.settings()).to(job.device)
        if name in dictionaries:
            encoder = encoder.with_dictionary(dictionaries[name])
        streams[name] = dataclasses.replace(stream, encoder=encoder)
    return StreamEncoder(streams)


def _encoders_to_fit(plan: Plan) -> nn.ModuleList:
    streams = plan.blank.streams
    return nn.ModuleList(
        type(streams[name].encoder)(**settings) for name, settings in plan.fitting_settings.items()
    )


def _sample_files(job: Job, plan: Plan, train: ImageSource, seed: int) -> list[list[Path]]:
    """Draw the plan's sample. Each need has a file for each part."""
    source = _AlteredCopies(train) if plan.variant.method.augment else train
    sample = Sample.plan(source, list(plan.needs.values()), seed, len(plan.blank.streams))
    keys = [job.cache.key(plan.sample_key, name) for name in plan.needs]
    files = [[job.cache.scratch(key, number) for number in range(len(sample.parts))] for key in keys]
    for number in job.my_parts(sample.parts, "Sampling descriptors"):
        if not all(parts[number].exists() for parts in files):
            with job.watch("features"):
                for parts, batches in zip(files, zip(*sample.draw_part(number), strict=True), strict=True):
                    write_shard(parts[number], torch.cat(batches))
    return files


class _AlteredCopies(Source):
    """A bag for each image, which also holds the descriptors of its altered copies."""

    def __init__(self, originals: ImageSource) -> None:
        super().__init__(len(originals), originals.device)
        self._originals = originals

    def lengths(self, extractor: str = ONLY) -> list[int]:
        # The rescaled copies make this an estimate, which is all that a quota needs.
        return [(1 + N_COPIES) * length for length in self._originals.select(self.places).lengths()]

    @torch.no_grad()
    def batches(self) -> Iterator[Batch]:
        originals = self._originals.select(self.places)
        for pixels in originals.pictures.batches(originals.places, self.device):
            for image in pixels:
                values = originals.extractors[ONLY](with_altered_copies([image])).values
                yield Batch(Bags(values, (0, len(values))))
