"""A split's first stage: the pipeline's sample and dictionary, cached, and shared among processes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from lasc_torch._support import distributed
from lasc_torch._support.progress import each_counted
from lasc_torch.backends.registry import using
from lasc_torch.bags import Bags
from lasc_torch.encoders.base import Encoder
from lasc_torch.experiments.cache import fetch, store
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.plans import Plan, grouped
from lasc_torch.features.augment import N_COPIES, with_altered_copies
from lasc_torch.learning.shards import write_shard
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import Sample
from lasc_torch.pipeline.sources import Source


def fit_dictionaries(job: Job, plans: list[Plan], train: ImageSource, seed: int) -> None:
    """Put in the cache each of the plans' dictionaries that is not there."""
    distinct = [group[0] for group in grouped(plans, lambda plan: plan.dictionary_key)]
    missing = [plan for plan in distinct if not job.is_done(job.cache.kept(plan.dictionary_key))]
    for group in grouped(missing, lambda plan: plan.sample_key):
        files = _sample_files(job, group[0], train, seed)
        for plan in each_counted(group, "Fitting dictionaries"):
            with job.watch("dictionary"), using(plan.variant.blank.backend):
                encoder = _encoder_to_fit(plan).to(job.device)
                rows = (torch.from_numpy(np.load(file)) for file in files)
                encoder.fit_batches(rows, seed=seed, max_samples=plan.sample_size)
            if distributed.is_first():
                store(job.cache.kept(plan.dictionary_key), encoder.state_dict())
        distributed.wait_for_all()


def fitted_encoder(job: Job, plan: Plan) -> Encoder:
    """The plan's encoder, with its dictionary from the cache."""
    fitted = _encoder_to_fit(plan).to(job.device)
    fitted.load_state_dict(fetch(job.cache.kept(plan.dictionary_key), job.device))
    # The plan's own encoder is on the meta device, so build it for real.
    blank = plan.variant.blank
    return type(blank)(**blank.settings()).with_dictionary(fitted)


def _encoder_to_fit(plan: Plan) -> Encoder:
    return type(plan.variant.blank)(**plan.fitting_settings)


def _sample_files(job: Job, plan: Plan, train: ImageSource, seed: int) -> list[Path]:
    """Draw the plan's sample, a file for each part."""
    sample = Sample.plan(
        _AlteredCopies(train) if plan.variant.method.augment else train, plan.sample_size, seed
    )
    files = [job.cache.scratch(plan.sample_key, number) for number in range(len(sample.parts))]
    for number in job.my_parts(sample.parts, "Sampling descriptors"):
        if not files[number].exists():
            with job.watch("features"):
                write_shard(files[number], torch.cat(list(sample.draw_part(number))))
    return files


class _AlteredCopies(Source):
    """A bag for each image, which also holds the descriptors of its altered copies."""

    def __init__(self, originals: ImageSource) -> None:
        super().__init__(len(originals), originals.device)
        self._originals = originals

    def lengths(self) -> list[int]:
        # The rescaled copies make this an estimate, which is all that a quota needs.
        return [(1 + N_COPIES) * length for length in self._originals.select(self.places).lengths()]

    @torch.no_grad()
    def bags(self) -> Iterator[Bags]:
        for batch in self._originals.select(self.places).pixels():
            for image in batch:
                values = self._originals.features(with_altered_copies([image])).values
                yield Bags(values, (0, len(values)))
