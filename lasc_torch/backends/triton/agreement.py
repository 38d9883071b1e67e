"""How far a backend's results on a small case lie from the torch backend's in float64."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.backends.registry import BACKENDS
from lasc_torch.backends.torch.energies import energies
from lasc_torch.backends.triton.cases import IMAGE_OPS, SEARCHES, Arguments, Case

_TOLERANCES = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 4e-2, "int8": 4e-2}
# A root magnifies the rounding of entries near zero, so those results are compared squared.
_ROOTED = ("root", True)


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


def compare(backend: str, case: Case, device: torch.device) -> Outcome:
    """Run `backend`'s entry for the case on `device`."""
    # The ops on images are float32 in every backend, which a card's own convolutions might round.
    exact = (
        case.arguments(torch.device("cpu")) if case.op in IMAGE_OPS else case.arguments(device, torch.float64)
    )
    found, expected = (
        _comparable(case, exact, BACKENDS[name].entries[case.op].function(*arguments))
        for name, arguments in ((backend, case.arguments(device)), ("torch", exact))
    )
    # An energy may be a small difference of two that are about D.
    least = case.sizes.dim if case.op in ("energies", "search_subspaces") else 1e-30
    errors = (_error(ours.cpu(), theirs.cpu(), least) for ours, theirs in zip(found, expected, strict=True))
    return Outcome(max(errors), case.precision)


def _comparable(case: Case, exact: Arguments, results: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
    """Winners are judged by their exact scores, as near ties may fall either way."""
    listed = [results] if isinstance(results, Tensor) else list(results)
    if case.op not in SEARCHES:
        return [each.square() for each in listed] if _ROOTED in case.switches else listed
    *scores, winners, log_total = listed
    values, centers, *others, _k, with_log_total, _precision = exact
    is_valid = (winners >= 0) & (winners < len(centers)) & (winners.sort().values.diff() > 0).all(1, True)
    winners = winners.clamp(0, len(centers) - 1)
    if case.op == "search_centers":
        of_winners = torch.stack([(values - centers[each]).square().sum(1) for each in winners.T], 1)
    else:
        bases, bias = others
        of_winners = energies(values, winners, centers, bases, bias is None, "float32")
        of_winners = of_winners if bias is None else of_winners - bias[winners]
    return [*scores, of_winners.where(is_valid, math.nan), *([log_total] if with_log_total else [])]


def _error(found: Tensor, expected: Tensor, least: float) -> float:
    """The largest difference, over the largest value or `least`."""
    if found.shape != expected.shape or not found.isfinite().all():
        return math.inf
    if not found.numel():
        return 0.0
    return float((found - expected.double()).abs().max()) / max(least, float(expected.abs().max()))
