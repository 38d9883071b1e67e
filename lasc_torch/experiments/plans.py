"""Which work the variants of a split share, and under what names it is cached."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, cast

from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.experiments.cache import class_digests
from lasc_torch.experiments.config import Config, Variant
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.protocols import Split
from lasc_torch.pipeline.image_source import extractors_of
from lasc_torch.pipeline.sampling import Need, needs_of


@dataclass(eq=False)
class Plan:
    """A variant on a split.

    Each key is a hash that includes the key before it, and variants with equal keys share that stage.
    Two that differ only in `power`, for instance, share all up to `sums_key`.

    Attributes:
        variant: What is measured.
        blank: Its streams, unfitted.
        needs: The sample for each stream that needs a dictionary of its own.
        fitting_settings: For each of those, the arguments of the encoder whose dictionary it takes.
    """

    variant: Variant
    blank: StreamEncoder
    needs: dict[str, Need]
    fitting_settings: dict[str, dict[str, Any]]
    sample_key: str
    dictionary_key: str
    sums_key: str
    classifier_key: str
    scores_key: str


def plans_for(job: Job, split: Split) -> list[Plan]:
    """A plan for each of the job's variants and presets."""
    key = job.cache.key
    train_key = key([job.digests[path] for path in split.train.paths], split.seed)
    test_key = key([job.digests[path] for path in split.test.paths])
    labels_key = key(split.train.labels.tolist())
    plans = []
    for variant in job.variants_on(split):
        blank = StreamEncoder.of(variant.blank)
        encoders = {name: stream.encoder for name, stream in blank.streams.items()}
        needs = needs_of(blank, _max_samples(job.config, variant))
        others = [] if variant.method.preset else [cast(Encoder, each.blank) for each in job.variants]
        fitting_settings = {name: encoders[name].fitting_settings(others) for name in needs}

        features = {name: job.feature_key(each) for name, each in extractors_of(variant.features).items()}
        sample_key = key(train_key, features, variant.method.augment, needs, len(encoders))
        classes = [class_digests(type(each)) for each in encoders.values()]
        dictionary_key = key(sample_key, classes, fitting_settings)
        sums_key = key(dictionary_key, [each.pooling_settings() for each in encoders.values()])
        classifier_key = key(sums_key, variant.settings, job.config.C, bool(variant.searched), labels_key)
        scores_key = key(classifier_key, test_key)
        keys = sample_key, dictionary_key, sums_key, classifier_key, scores_key
        plans.append(Plan(variant, blank, needs, fitting_settings, *keys))
    return plans


def _max_samples(config: Config, variant: Variant) -> int | None:
    """The config's limit caps an encoder's own size of sample. A preset takes it only if it was given."""
    if variant.method.preset:
        return config.max_samples if "max_samples" in config.model_fields_set else None
    encoder = cast(Encoder, variant.blank)
    return max(encoder.size, min(config.max_samples, encoder.default_max_samples))


def grouped(plans: Iterable[Plan], key: Callable[[Plan], Hashable]) -> list[list[Plan]]:
    """The plans in groups of equal `key`, in the order in which they came."""
    groups = defaultdict(list)
    for plan in plans:
        groups[key(plan)].append(plan)
    return list(groups.values())
