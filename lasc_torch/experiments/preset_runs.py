"""The methods that name a preset. Each is a whole `ImageClassifier`, which one process fits alone."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import distributed
from lasc_torch.experiments.cache import fetch, store
from lasc_torch.experiments.classifiers import fit_on_split
from lasc_torch.experiments.config import Method
from lasc_torch.experiments.job import Job
from lasc_torch.experiments.protocols import Split
from lasc_torch.experiments.split_run import Outcome
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.tasks.classify.images import ImageClassifier

_SHARE = "share of "


def run_presets(job: Job, splits: list[Split], tell: Callable[[str], None]) -> None:
    """Put in the cache what each preset gives on each split, unless it is there."""
    work = list(product(enumerate(splits, 1), job.config.presets))
    missing = [
        (number, split, method)
        for (number, split), method in work
        if not job.is_done(_file(job, split, method))
    ]
    for number, split, method in distributed.my_share(missing):
        tell(f"Split {number} of {len(splits)}: the preset {method.preset}")
        with distributed.alone(), job.watch(f"preset {method.preset}"):
            store(_file(job, split, method), _measured(job, split, method))
    distributed.wait_for_all()


def preset_outcomes(job: Job, split: Split) -> list[Outcome]:
    """What `run_presets` found on one split."""
    outcomes = []
    for method in job.config.presets:
        stored = fetch(_file(job, split, method), torch.device("cpu"))
        shares = {key: float(value) for key, value in stored.items() if key.startswith(_SHARE)}
        outcome = Outcome(
            method=method,
            swept={},
            chosen=shares,
            settings={"preset": method.preset},
            code_size=int(stored["code_size"]),
            split=split,
            scores=stored["scores"],
            C=float(stored["C"]),
            cv_score=0.0,
        )
        outcomes.append(outcome)
    return outcomes


def _blank_model(job: Job, split: Split, method: Method) -> ImageClassifier:
    config = job.config
    loading = config.features.image_settings()
    assert method.preset is not None
    return ImageClassifier(
        classifier=LinearSVM(config.C, random_state=split.seed),
        preset=method.preset,
        max_size=loading.max_size,
        value_range=loading.value_range,  # type: ignore[arg-type]
        bands=loading.bands,
        max_samples=config.max_samples if "max_samples" in config.model_fields_set else None,
        random_state=split.seed,
    )


def _file(job: Job, split: Split, method: Method) -> Path:
    images = [[job.digests[path] for path in part.paths] for part in (split.train, split.test)]
    settings = _blank_model(job, split, method).get_params()
    return job.cache.kept(job.cache.key(images, split.train.labels.tolist(), settings, job.device.type))


def _measured(job: Job, split: Split, method: Method) -> dict[str, Tensor]:
    model = _blank_model(job, split, method).set_params(device=job.device, progress=job.progress)
    fit_on_split(model, split.train.paths, split)
    scores = model.decision_function(split.test.paths)
    assert model.classifier_ is not None
    measured = {
        "scores": scores.reshape(len(scores), -1),
        "C": np.float64(model.classifier_.C_),
        "code_size": model.encoder_.out_features,
        **{_SHARE + name: np.float64(share) for name, share in (model.shares_ or {}).items()},
    }
    return {name: torch.as_tensor(value) for name, value in measured.items()}
