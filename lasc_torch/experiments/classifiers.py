"""A split's second and third stage: fit each plan's SVM on the training codes, and score the test images."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch._support.progress import each_counted
from lasc_torch.encoders.base import Encoder
from lasc_torch.experiments.cache import fetch, store
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.plans import Plan
from lasc_torch.experiments.protocols import Split
from lasc_torch.learning.shards import Shards, write_shard
from lasc_torch.pipeline.codes import in_memory, storage_for
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import BAGS_IN_A_PART
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.tasks.classify.images import ImageClassifier


def fit_classifiers(job: Job, encoders: dict[Plan, Encoder], train: ImageSource, split: Split) -> None:
    """Put in the cache each of the plans' SVMs that is not there."""
    missing = {plan: encoder for plan, encoder in encoders.items() if not job.is_done(_svm_file(job, plan))}
    parts = train.split(BAGS_IN_A_PART)
    for number in job.my_parts(parts, "Encoding training images"):
        _write_sums(job, missing, parts[number], number)
    for plan, encoder in each_counted(list(missing.items()), "Fitting SVMs"):
        files = [job.cache.scratch(plan.sums_key, number) for number in range(len(parts))]
        with job.watch("svm"):
            svm = _fitted_svm(job, plan, _training_codes(job, files, encoder), split)
        if distributed.is_first():
            store(_svm_file(job, plan), _learnt_by(svm))
    distributed.wait_for_all()


def score_test_images(job: Job, encoders: dict[Plan, Encoder], test: ImageSource) -> None:
    """Put each plan's test scores in the cache. Test codes are never stored."""
    svms = {plan: fetch(_svm_file(job, plan), job.device) for plan in encoders}
    parts = test.split(BAGS_IN_A_PART)
    for number in job.my_parts(parts, "Scoring test images"):
        files = {plan: job.cache.scratch(plan.scores_key, number) for plan in encoders}
        missing = {plan: encoder for plan, encoder in encoders.items() if not files[plan].exists()}
        if missing:
            with job.watch("scoring"):
                scores = _scores(missing, svms, parts[number])
            for plan in missing:
                write_shard(files[plan], scores[plan])
    if distributed.is_first():
        for plan, svm in svms.items():
            blocks = [np.load(job.cache.scratch(plan.scores_key, number)) for number in range(len(parts))]
            outcome = {
                "scores": torch.from_numpy(np.concatenate(blocks)),
                "C": svm["C"],
                "cv_score": svm["cv_score"],
            }
            store(job.cache.kept(plan.scores_key), outcome)


def _svm_file(job: Job, plan: Plan) -> Path:
    return job.cache.scratch(plan.classifier_key, suffix="safetensors")


def _sums(encoders: dict[Plan, Encoder], source: ImageSource) -> Iterator[dict[str, Tensor]]:
    """For each batch, the pooled sums under each `sums_key`. No sum is computed twice."""
    distinct = {plan.sums_key: encoder for plan, encoder in encoders.items()}
    for sums in source.sums_of_each(list(distinct.values())):
        yield dict(zip(distinct, sums, strict=True))


def _write_sums(job: Job, encoders: dict[Plan, Encoder], part: ImageSource, number: int) -> None:
    """Sums, and not codes, so that plans which differ only in their normalisation share the files."""
    files = {plan.sums_key: job.cache.scratch(plan.sums_key, number) for plan in encoders}
    missing = {plan: encoder for plan, encoder in encoders.items() if not files[plan.sums_key].exists()}
    if not missing:
        return
    blocks = defaultdict(list)
    with job.watch("encoding"):
        for sums_by_key in _sums(missing, part):
            for key, sums in sums_by_key.items():
                blocks[key].append(sums.cpu())
    for key in list(blocks):
        write_shard(files[key], torch.cat(blocks.pop(key)))


def _training_codes(job: Job, files: list[Path], encoder: Encoder) -> Shards:
    on_disk = Shards(files, job.device, finish=encoder.normalize)
    n_codes, width = on_disk.shape
    # The processes share out the Gram matrix's tiles, so all must cut the codes in the same way.
    storage = distributed.from_first(storage_for(n_codes, width, job.device))
    return on_disk if storage == "disk" else in_memory(on_disk, n_codes, width, job.device, storage)


def _fitted_svm(job: Job, plan: Plan, codes: Shards, split: Split) -> LinearSVM:
    # A search needs the cross-validation's score, which with a single C only `probability` brings about.
    svm = LinearSVM(job.config.C, probability=bool(plan.variant.searched), random_state=split.seed)
    fit_on_split(svm, codes, split)
    return svm


def fit_on_split(model: LinearSVM | ImageClassifier, inputs: Any, split: Split) -> None:
    """Fit `model` on the codes or the images of a split's training part."""
    labels = split.train.labels
    if labels.ndim == 1:
        model.fit(inputs, labels)
    else:
        # In VOC a 0 marks a "difficult" image, which is left out for that class.
        model.fit(inputs, labels > 0, sample_weight=labels != 0)


def _learnt_by(svm: LinearSVM) -> dict[str, Tensor]:
    cv_scores = getattr(svm, "cv_scores_", np.zeros(1))
    learnt = {
        "coef": svm.coef_,
        "intercept": svm.intercept_,
        "C": np.float64(svm.C_),
        "cv_score": cv_scores.max(),
    }
    return {name: torch.as_tensor(value) for name, value in learnt.items()}


def _scores(
    encoders: dict[Plan, Encoder], svms: dict[Plan, dict[str, Tensor]], part: ImageSource
) -> dict[Plan, Tensor]:
    blocks = defaultdict(list)
    for sums_by_key in _sums(encoders, part):
        for plan, encoder in encoders.items():
            codes = encoder.normalize(sums_by_key[plan.sums_key])
            weights = svms[plan]["coef"].to(codes)
            blocks[plan].append(torch.addmm(svms[plan]["intercept"].to(codes), codes, weights.T))
    return {plan: torch.cat(scores) for plan, scores in blocks.items()}
