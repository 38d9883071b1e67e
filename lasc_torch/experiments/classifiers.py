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
from lasc_torch.encoders.streams import ONLY, StreamEncoder
from lasc_torch.experiments.cache import fetch, store
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.plans import Plan
from lasc_torch.experiments.protocols import Split
from lasc_torch.learning.shards import Shards, write_shard
from lasc_torch.pipeline.codes import in_memory, storage_for
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import BAGS_IN_A_PART
from lasc_torch.pipeline.shares import choose, packed_sums
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.problems import pose_problems

SHARE = "share of "
"""It starts the names under which the streams' shares are stored and reported."""

Encoders = dict[Plan, StreamEncoder]


def fit_classifiers(job: Job, encoders: Encoders, train: ImageSource, split: Split) -> None:
    """Put in the cache each of the plans' SVMs that is not there, with the choices among its streams."""
    missing = {plan: encoder for plan, encoder in encoders.items() if not job.is_done(_svm_file(job, plan))}
    parts = train.split(BAGS_IN_A_PART)
    for number in job.my_parts(parts, "Encoding training images"):
        _write_sums(job, missing, parts[number], number)
    for plan, encoder in each_counted(list(missing.items()), "Fitting SVMs"):
        files = [job.cache.scratch(plan.sums_key, number) for number in range(len(parts))]
        with job.watch("svm"):
            learnt = _learnt(job, plan, encoder, files, split)
        if distributed.is_first():
            store(_svm_file(job, plan), learnt)
    distributed.wait_for_all()


def score_test_images(job: Job, encoders: Encoders, test: ImageSource) -> None:
    """Put each plan's test scores in the cache. Test codes are never stored."""
    svms = {plan: fetch(_svm_file(job, plan), job.device) for plan in encoders}
    chosen = {
        plan: encoder.with_choices(svms[plan]["variants"].tolist(), svms[plan]["shares"].tolist())
        for plan, encoder in encoders.items()
    }
    parts = test.split(BAGS_IN_A_PART)
    for number in job.my_parts(parts, "Scoring test images"):
        files = {plan: job.cache.scratch(plan.scores_key, number) for plan in encoders}
        missing = {plan: encoder for plan, encoder in encoders.items() if not files[plan].exists()}
        scores = defaultdict(list)
        with job.watch("scoring"):
            for sums in _sums(missing, parts[number]):
                for plan, encoder in missing.items():
                    codes = chosen[plan].join(encoder.unpack(sums[plan.sums_key]))
                    weights, intercepts = svms[plan]["coef"].to(codes), svms[plan]["intercept"].to(codes)
                    scores[plan].append(torch.addmm(intercepts, codes, weights.T))
        for plan, blocks in scores.items():
            write_shard(files[plan], torch.cat(blocks))
    if distributed.is_first():
        for plan, svm in svms.items():
            rows = np.concatenate([np.load(job.cache.scratch(plan.scores_key, n)) for n in range(len(parts))])
            outcome = {
                "scores": rows,
                "C": svm["C"],
                "cv_score": svm["cv_score"],
                "code_size": chosen[plan].out_features,
            }
            shares = {
                SHARE + name: np.float64(share) for name, share in chosen[plan].shares.items() if name != ONLY
            }
            store(job.cache.kept(plan.scores_key), _as_tensors(outcome | shares))


def _svm_file(job: Job, plan: Plan) -> Path:
    return job.cache.scratch(plan.classifier_key, suffix="safetensors")


def _sums(encoders: Encoders, source: ImageSource) -> Iterator[dict[str, Tensor]]:
    """For each batch, the packed sums under each `sums_key`. No sum is computed twice."""
    distinct = {plan.sums_key: encoder for plan, encoder in encoders.items()}
    for batch in source.batches() if distinct else ():
        yield {key: packed_sums(encoder, batch) for key, encoder in distinct.items()}


def _write_sums(job: Job, encoders: Encoders, part: ImageSource, number: int) -> None:
    """Sums, and not codes, so that plans which differ only in their normalisation share the files."""
    files = {plan.sums_key: job.cache.scratch(plan.sums_key, number) for plan in encoders}
    missing = {plan: encoder for plan, encoder in encoders.items() if not files[plan.sums_key].exists()}
    blocks = defaultdict(list)
    with job.watch("encoding"):
        for sums_by_key in _sums(missing, part):
            for key, sums in sums_by_key.items():
                blocks[key].append(sums.cpu())
    for key in list(blocks):
        write_shard(files[key], torch.cat(blocks.pop(key)))


def _learnt(
    job: Job, plan: Plan, encoder: StreamEncoder, files: list[Path], split: Split
) -> dict[str, Tensor]:
    """What the labels decide, from the files of the training images' sums."""
    labels, weights = split.train.targets()
    problems = pose_problems(labels, weights, None, job.device)
    variants, shares = distributed.from_first(
        choose(encoder, Shards(files, job.device), problems, None, split.seed)
    )
    chosen = encoder.with_choices(variants, shares)
    codes = Shards(files, job.device, finish=lambda packed: chosen.join(encoder.unpack(packed)))
    # The processes share out the Gram matrix's tiles, so all must cut the codes in the same way.
    storage = distributed.from_first(storage_for(*codes.shape, job.device))
    if storage != "disk":
        codes = in_memory(codes, *codes.shape, job.device, storage)
    # A search needs the cross-validation's score, which with a single C only `probability` brings about.
    svm = LinearSVM(job.config.C, probability=bool(plan.variant.searched), random_state=split.seed)
    svm.fit(codes, labels, weights)
    learnt = {
        "variants": variants,
        "shares": np.array(shares, np.float64),
        "coef": svm.coef_,
        "intercept": svm.intercept_,
        "C": np.float64(svm.C_),
        "cv_score": getattr(svm, "cv_scores_", np.zeros(1)).max(),
    }
    return _as_tensors(learnt)


def _as_tensors(values: dict[str, Any]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(value) for name, value in values.items()}
