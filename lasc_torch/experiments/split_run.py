"""One split, stage by stage. Every stage skips what is in the cache, and shares the rest among processes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch.experiments.cache import fetch
from lasc_torch.experiments.classifiers import SHARE, fit_classifiers, score_test_images
from lasc_torch.experiments.config import Method
from lasc_torch.experiments.dictionaries import fit_dictionaries, fitted_encoder
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.plans import Plan, grouped, plans_for
from lasc_torch.experiments.protocols import Split

_MOST_DESCRIPTORS_AN_IMAGE = 100_000


class Outcome(NamedTuple):
    """What a variant of a method, or a preset, gave on a split."""

    method: Method
    swept: dict[str, Any]
    """Its values of the settings that are each reported."""
    chosen: dict[str, Any]
    """Its values of the settings that cross-validation picks."""
    settings: dict[str, Any]
    code_size: int
    split: Split
    scores: Tensor
    """The test images' scores, `(images, classes)`, with one column for two classes."""
    C: float
    """The SVM's cost, as cross-validation chose it."""
    cv_score: float
    """That cost's score in the cross-validation."""

    @property
    def name(self) -> str:
        """The title of its row in the report."""
        return self.method.title(self.swept)


class SplitRun:
    """All of a job's variants on one split."""

    def __init__(self, job: Job, split: Split) -> None:
        self.job = job
        self.split = split
        self.plans = plans_for(job, split)

    def disk_needed(self) -> int:
        """The bytes of scratch space that are still to be written, at most."""
        plans = [plan for plan in self.plans if not self.job.cache.kept(plan.scores_key).exists()]
        n_images = len(self.split.train.paths)
        sum_floats = {
            (plan.sums_key, name): n_images * max(stream.encoder.out_features, stream.encoder._floats_per_bag)
            for plan in plans
            for name, stream in plan.blank.pooling_streams.items()
        }
        most_rows = n_images * _MOST_DESCRIPTORS_AN_IMAGE
        sample_floats = {
            (plan.sample_key, name): min(need.size, most_rows) * plan.blank.streams[name].encoder.in_features
            for plan in plans
            for name, need in plan.needs.items()
        }
        return 4 * (sum(sum_floats.values()) + sum(sample_floats.values())) - self.job.cache.scratch_bytes()

    def run(self) -> list[Outcome]:
        """Do what is not done yet, and give each variant's outcome."""
        job = self.job
        unfinished = [plan for plan in self.plans if not job.is_done(job.cache.kept(plan.scores_key))]
        for plans in grouped(unfinished, lambda plan: plan.variant.features):
            self._run_stages(plans)
        # A finished split leaves the scratch files alone, as they are those of a later one.
        if unfinished and distributed.is_first():
            job.cache.clear_scratch()
        distributed.wait_for_all()
        return [self._outcome(plan) for plan in self.plans]

    def _run_stages(self, plans: list[Plan]) -> None:
        """Run plans that have the same features."""
        job = self.job
        features = plans[0].variant.features
        train = job.source(self.split.train.paths, features)
        fit_dictionaries(job, plans, train, self.split.seed)
        encoders = {plan: fitted_encoder(job, plan) for plan in plans}
        fit_classifiers(job, encoders, train, self.split)
        score_test_images(job, encoders, job.source(self.split.test.paths, features))

    def _outcome(self, plan: Plan) -> Outcome:
        stored = fetch(self.job.cache.kept(plan.scores_key), torch.device("cpu"))
        variant = plan.variant
        return Outcome(
            method=variant.method,
            swept=variant.swept,
            chosen=variant.searched
            | {key: float(share) for key, share in stored.items() if key.startswith(SHARE)},
            settings=variant.settings,
            code_size=int(stored["code_size"]),
            split=self.split,
            scores=stored["scores"],
            C=float(stored["C"]),
            cv_score=float(stored["cv_score"]),
        )
