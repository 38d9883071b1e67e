"""One split, stage by stage. Every stage skips what is on disk, and shares the rest among processes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.progress import counted
from lasc_torch._support.resources import free_memory
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.bags import Bags
from lasc_torch.data.loading import image_batches
from lasc_torch.encoders.base import Encoder
from lasc_torch.experiments import dictionaries
from lasc_torch.experiments.cache import Cache, fetch, store
from lasc_torch.experiments.config import Config, Features, Variant
from lasc_torch.experiments.protocols import Split
from lasc_torch.features.augment import N_COPIES, with_altered_copies
from lasc_torch.learning.shards import Shards, regrouped, write_shard
from lasc_torch.pipeline.sampling import MOST_SAMPLED_BAGS
from lasc_torch.svm.linear import LinearSVM

_CHUNK = 128


@dataclass
class Job:
    """What all splits of a run have in common."""

    config: Config
    variants: list[Variant]
    digests: dict[Path, str]
    cache: Cache
    device: torch.device
    watch: Stopwatch
    progress: bool


@dataclass(eq=False)
class _Plan:
    """A variant on a split: the keys of its stages, each a hash that includes the one before."""

    variant: Variant
    fitting: dict[str, Any]
    sample: str
    dictionary: str
    pooled: str
    classifier: str
    scores: str


def _chunks(paths: list[Path]) -> list[tuple[int, list[Path]]]:
    return list(enumerate(paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)))


def _grouped(plans: Iterable[_Plan], stage: str) -> list[list[_Plan]]:
    groups: dict[str, list[_Plan]] = {}
    for plan in plans:
        key = plan.variant.features.model_dump_json() if stage == "features" else getattr(plan, stage)
        groups.setdefault(key, []).append(plan)
    return list(groups.values())


class SplitRun:
    def __init__(self, job: Job, split: Split) -> None:
        self.job, self.split, self.cache = job, split, job.cache
        train, test = ([job.digests[p] for p in part.paths] for part in (split.train, split.test))
        key, config, self.plans = self.cache.key, job.config, []
        train_key, test_key, labels_key = key(train), key(test), key(split.train.labels.tolist())
        for variant in job.variants:
            fitting = dictionaries.fitting_settings(variant, job.variants)
            source = variant.features.model_dump(), variant.method.augment, config.max_samples
            sample = key(train_key, source, split.seed, job.device.type)
            dictionary = key(sample, variant.method.encoder, fitting)
            pooled = key(dictionary, dictionaries.pooling_settings(variant))
            classifier = key(pooled, variant.blank.settings(), config.C, labels_key)
            self.plans.append(
                _Plan(variant, fitting, sample, dictionary, pooled, classifier, key(classifier, test_key))
            )

    def disk_needed(self) -> int:
        """The bytes of scratch space that are still to be written."""
        plans, n = self._unfinished(), len(self.split.train.paths)
        pooled = sum(n * group[0].variant.blank.out_features for group in _grouped(plans, "pooled"))
        samples = sum(min(self.job.config.max_samples, 10**5 * n) * 128 for _ in _grouped(plans, "sample"))
        return 4 * (pooled + samples) - sum(file.stat().st_size for file in self.cache.scratch.glob("*.*"))

    def run(self) -> list[dict[str, Tensor]]:
        """For each variant its test `scores`, the chosen `C` and that C's `cv_score`."""
        plans = [self.plans[i] for i in distributed.from_first([*map(self.plans.index, self._unfinished())])]
        for group in _grouped(plans, "sample"):
            self._fit_dictionaries(group)
        for group in _grouped(plans, "features"):
            encoders = {plan: self.encoder(plan.variant) for plan in group}
            self._fit_classifiers(encoders)
            self._score(encoders)
        if distributed.from_first(bool(plans)) and distributed.is_first():
            self.cache.clear_scratch()
        distributed.from_first(None)
        return [fetch(self._kept(plan.scores), torch.device("cpu")) for plan in self.plans]

    def encoder(self, variant: Variant) -> Encoder:
        plan = self.plans[self.job.variants.index(variant)]
        return dictionaries.with_dictionary(
            variant.blank, fetch(self._kept(plan.dictionary), self.job.device)
        )

    def _kept(self, key: str) -> Path:
        return self.cache.kept / f"{key}.safetensors"

    def _scratch(self, key: str, chunk: int = 0, suffix: str = "npy") -> Path:
        return self.cache.scratch / f"{key}-{chunk}.{suffix}"

    def _unfinished(self) -> list[_Plan]:
        return [plan for plan in self.plans if not self._kept(plan.scores).exists()]

    def _my_chunks(self, paths: list[Path], title: str) -> Iterator[tuple[int, list[Path]]]:
        """This process's share. It ends once every process has been through its own."""
        mine = distributed.my_share(_chunks(paths))
        total = sum(len(chunk) for _, chunk in mine)
        chunks = counted((chunk for _, chunk in mine), title, total, self.job.progress)
        yield from zip((number for number, _ in mine), chunks, strict=True)
        distributed.from_first(None)

    def bags(self, paths: Sequence[Path], features: Features, augment: bool = False) -> Iterator[Bags]:
        sift = features.build()
        for images in image_batches(paths, features.max_size, self.job.device):
            with self.job.watch("features"):
                bags = sift(with_altered_copies(images) if augment else images)
            yield bags

    def _fit_dictionaries(self, plans: list[_Plan]) -> None:
        firsts = [group[0] for group in _grouped(plans, "dictionary")]
        wanted = [plan for plan in firsts if not distributed.from_first(self._kept(plan.dictionary).exists())]
        files = self._sample(wanted[0]) if wanted else []
        for plan in wanted:
            with self.job.watch("dictionary"):
                encoder = type(plan.variant.blank)(**plan.fitting).to(self.job.device)
                most = max(encoder.size, min(self.job.config.max_samples, encoder.default_max_samples))
                stream = (torch.from_numpy(np.load(file)) for file in files)
                # Not faiss, so that one process and many give the same dictionary.
                encoder.fit_batches(stream, seed=self.split.seed, max_samples=most, kmeans="torch")
            if distributed.is_first():
                store(self._kept(plan.dictionary), encoder.state_dict())
        distributed.from_first(None)

    def _sample(self, plan: _Plan) -> list[Path]:
        """Files of descriptors, as many from each training image."""
        paths, variant = self.split.train.paths, plan.variant
        chosen = random_rows(torch.arange(len(paths)), MOST_SAMPLED_BAGS, seeded(self.split.seed))
        paths = [paths[i] for i in chosen]
        quota = -(-self.job.config.max_samples // (len(paths) * (1 + N_COPIES * variant.method.augment)))
        for number, chunk in self._my_chunks(paths, "Sampling descriptors"):
            if not (file := self._scratch(plan.sample, number)).exists():
                generator = seeded(self.split.seed * 2**20 + number)
                batches = self.bags(chunk, variant.features, variant.method.augment)
                write_shard(
                    file, torch.cat([random_rows(bag, quota, generator) for bags in batches for bag in bags])
                )
        return [self._scratch(plan.sample, number) for number, _ in _chunks(paths)]

    def _pool(self, paths: list[Path], encoders: dict[_Plan, Encoder]) -> Iterator[dict[str, Tensor]]:
        """For each batch the pooled sums by key: features are computed once, and each sum once."""
        distinct = {plan.pooled: encoder for plan, encoder in encoders.items()}
        for bags in self.bags(paths, next(iter(encoders)).variant.features):
            with self.job.watch("encoding"), torch.no_grad():
                pooled = {key: encoder.pool(bags) for key, encoder in distinct.items()}
            yield pooled

    def _fit_classifiers(self, encoders: dict[_Plan, Encoder]) -> None:
        def file(plan: _Plan) -> Path:
            return self._scratch(plan.classifier, suffix="safetensors")

        wanted = {p: e for p, e in encoders.items() if not distributed.from_first(file(p).exists())}
        train = self.split.train
        for number, chunk in self._my_chunks(train.paths, "Encoding training images"):
            if missing := {p: e for p, e in wanted.items() if not self._scratch(p.pooled, number).exists()}:
                batches = [
                    {key: sums.cpu() for key, sums in pooled.items()} for pooled in self._pool(chunk, missing)
                ]
                for key in list(batches[0]):
                    write_shard(self._scratch(key, number), torch.cat([batch.pop(key) for batch in batches]))
        # In VOC a 0 marks a "difficult" image, which is left out for that class.
        labels = (train.labels,) if train.labels.ndim == 1 else (train.labels > 0, train.labels != 0)
        for plan, encoder in wanted.items():
            with self.job.watch("svm"):
                svm = LinearSVM(self.job.config.C, random_state=self.split.seed)
                svm.fit(self._training_codes(plan, encoder), *labels)
            if distributed.is_first():
                cv_score = getattr(svm, "cv_scores_", np.zeros(1)).max()
                learnt = {
                    "coef": svm.coef_,
                    "intercept": svm.intercept_,
                    "C": np.float64(svm.C_),
                    "cv_score": cv_score,
                }
                store(file(plan), {name: torch.as_tensor(value) for name, value in learnt.items()})
        distributed.from_first(None)

    def _training_codes(self, plan: _Plan, encoder: Encoder) -> Shards:
        paths = self.split.train.paths
        files = [self._scratch(plan.pooled, number) for number, _ in _chunks(paths)]
        codes = Shards(files, self.job.device, finish=encoder.normalize)
        fits = 4 * len(paths) * encoder.out_features < free_memory(self.job.device) / 2
        return (
            Shards(list(regrouped(codes, len(paths))), self.job.device)
            if distributed.from_first(fits)
            else codes
        )

    def _score(self, encoders: dict[_Plan, Encoder]) -> None:
        """Test codes are never stored: each batch goes straight to its scores."""
        paths, load = self.split.test.paths, partial(fetch, device=self.job.device)
        models = {plan: load(self._scratch(plan.classifier, suffix="safetensors")) for plan in encoders}
        for number, chunk in self._my_chunks(paths, "Scoring test images"):
            missing = {p: e for p, e in encoders.items() if not self._scratch(p.scores, number).exists()}
            scores: dict[_Plan, list[Tensor]] = {plan: [] for plan in missing}
            for pooled in self._pool(chunk, missing) if missing else ():
                with self.job.watch("scoring"):
                    for plan, encoder in missing.items():
                        codes, model = encoder.normalize(pooled[plan.pooled]), models[plan]
                        scores[plan].append(codes @ model["coef"].to(codes).T + model["intercept"].to(codes))
            for plan, parts in scores.items():
                write_shard(self._scratch(plan.scores, number), torch.cat(parts))
        for plan, model in models.items() if distributed.is_first() else ():
            parts = [
                torch.from_numpy(np.load(self._scratch(plan.scores, number))) for number, _ in _chunks(paths)
            ]
            store(
                self._kept(plan.scores),
                {"scores": torch.cat(parts), "C": model["C"], "cv_score": model["cv_score"]},
            )
