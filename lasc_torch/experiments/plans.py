"""Which work the variants of a split share, and under what names it is cached."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from lasc_torch.experiments.cache import class_digests
from lasc_torch.experiments.config import Variant
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.protocols import Split


@dataclass(eq=False)
class Plan:
    """A variant on a split.

    Each key is a hash that includes the key before it, and variants with equal keys share that stage.
    Two that differ only in `power`, for instance, share all up to `sums_key`.

    Attributes:
        variant: What is measured.
        fitting_settings: The constructor's arguments of the encoder whose dictionary it takes.
        sample_size: How many descriptors that dictionary is fitted on.
    """

    variant: Variant
    fitting_settings: dict[str, Any]
    sample_size: int
    sample_key: str
    dictionary_key: str
    sums_key: str
    classifier_key: str
    scores_key: str


def plans_for(job: Job, split: Split) -> list[Plan]:
    """A plan for each of the job's variants."""
    key = job.cache.key
    train_key = key([job.digests[path] for path in split.train.paths], split.seed)
    test_key = key([job.digests[path] for path in split.test.paths])
    labels_key = key(split.train.labels.tolist())
    plans = []
    for variant in job.variants:
        blank = variant.blank
        fitting_settings = blank.fitting_settings([other.blank for other in job.variants])
        sample_size = max(blank.size, min(job.config.max_samples, blank.default_max_samples))
        sample_key = key(train_key, job.feature_keys[variant.features], variant.method.augment, sample_size)
        dictionary_key = key(sample_key, class_digests(type(blank)), fitting_settings)
        sums_key = key(dictionary_key, blank.pooling_settings())
        classifier_key = key(sums_key, blank.settings(), job.config.C, bool(variant.searched), labels_key)
        scores_key = key(classifier_key, test_key)
        keys = sample_key, dictionary_key, sums_key, classifier_key, scores_key
        plans.append(Plan(variant, fitting_settings, sample_size, *keys))
    return plans


def grouped(plans: Iterable[Plan], key: Callable[[Plan], Hashable]) -> list[list[Plan]]:
    """The plans in groups of equal `key`, in the order in which they came."""
    groups = defaultdict(list)
    for plan in plans:
        groups[key(plan)].append(plan)
    return list(groups.values())
