"""The paper's figure 5: how 50 training descriptors spread over all subspaces, under each proximity."""

from typing import Any

import torch

from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.encoders.streams import ONLY
from lasc_torch.experiments.dictionaries import fitted_encoder
from lasc_torch.experiments.split_run import SplitRun

_N_IMAGES = 16
_N_DESCRIPTORS = 50


def proximity_maps(run: SplitRun) -> dict[str, Any]:
    """For the first variant, which is LASC, a `(descriptors, subspaces)` array under each map's title."""
    plan = run.plans[0]
    fitted: Any = fitted_encoder(run.job, plan).streams[ONLY].encoder
    source = run.job.source(run.split.train.paths[:_N_IMAGES], plan.variant.features)
    descriptors = torch.cat([batch.bags().values for batch in source.batches()])
    descriptors = random_rows(descriptors[descriptors.any(1)], _N_DESCRIPTORS, seeded(run.split.seed))
    maps = {}
    papers = ("center", "likelihood", "residual")
    for proximity in (*papers, "mixture") if fitted.proximity == "mixture" else papers:
        changes = {
            "backend": "torch",
            "proximity": proximity,
            "k": fitted.size,
            "weighting": "posterior",
            "shortlist": fitted.size,
        }
        encoder = type(fitted)(**fitted.settings() | changes).to(fitted.device)
        # Whichever proximity the dictionary was fitted for, the figure shows all of them on it.
        state = fitted._tensors()
        encoder.load_state_dict({key: state[key] for key in encoder._tensors()})
        indices, scores, weights = encoder.search(descriptors)
        closeness = scores.exp() if proximity == "residual" else weights
        title = "residual: 1 / d" if proximity == "residual" else f"{proximity}: d"
        maps[title] = torch.zeros_like(scores).scatter(1, indices, closeness).numpy(force=True)
    return maps
