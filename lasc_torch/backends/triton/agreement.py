"""How far a backend's results on a small case lie from the torch backend's, in float64 on the CPU."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.backends.registry import BACKENDS, Job
from lasc_torch.backends.triton.cases import IMAGE_OPS, Arguments, Sizes, cases_of, converted

_TOLERANCES = {"float32": 1e-4, "tf32": 2e-2, "bfloat16": 1e-1}
_CPU = torch.device("cpu")
_SEARCHES = ("search_centers", "search_subspaces")
_NEAR_TIES = 2
_TWO_TILES_OF_ENTRIES = 70


class Outcome(NamedTuple):
    """The largest error among an op's results at one precision."""

    error: float
    precision: str

    @property
    def agrees(self) -> bool:
        return self.error <= _TOLERANCES[self.precision]


def worst_of(outcomes: Iterable[Outcome]) -> Outcome:
    """One that disagrees if there is any, and else the worst at the default precision."""
    return max(outcomes, key=lambda each: (not each.agrees, each.precision == "float32", each.error))


def compare(backend: str, job: Job, precision: str = "float32") -> Outcome:
    """Run `backend`'s entry for `job.op` on `job.device`."""
    function = BACKENDS[backend].entries[job.op].function
    reference = BACKENDS["torch"].entries[job.op].function
    # The ops on images are float32 in every backend.
    exact_dtype = torch.float32 if job.op in IMAGE_OPS else torch.float64
    errors = []
    for arguments in cases_of(job.op, _sizes_like(job), precision):
        found = _as_tuple(function(*converted(arguments, job.device)))
        expected = _as_tuple(reference(*converted(arguments, _CPU, exact_dtype)))
        if job.op in _SEARCHES and not _asks_for_log_total(arguments):
            found = found[:-1]
            expected = expected[:-1]
        errors += [_error(ours.cpu(), theirs) for ours, theirs in zip(found, expected, strict=True)]
    return Outcome(max(errors), precision)


def _sizes_like(job: Job) -> Sizes:
    """Kernels are compiled for each k and subspace_dim, so the case has the job's."""
    tiles_the_entries = job.op in ("search_centers", "pool_posteriors")
    return Sizes(
        dim=128 if job.subspace_dim <= 64 else 256,
        n_entries=_TWO_TILES_OF_ENTRIES if tiles_the_entries else job.k + 4,
        subspace_dim=job.subspace_dim,
        k=job.k if job.op in _SEARCHES else 3,
    )


def _asks_for_log_total(arguments: Arguments) -> bool:
    """If a search does not, its last result means nothing."""
    *_, with_log_total, _precision = arguments
    return with_log_total


def _as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else results


def _error(found: Tensor, expected: Tensor) -> float:
    """For floats, the largest difference over the largest value. For winners, the share that are missed."""
    if found.shape != expected.shape or not found.isfinite().all():
        return math.inf
    if found.is_floating_point():
        return float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-30))
    is_found = (expected[:, :, None] == found[:, None, :]).any(2)
    return max(0, int((~is_found).sum()) - _NEAR_TIES) / is_found.numel()
