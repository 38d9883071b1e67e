"""Choosing how to mix several kernels, from their Gram matrices alone.

A mixture's cost is the log loss of its leave-one-out scores, summed over the samples, plus a penalty
for leaving the prior. The loss grows with the number of samples and the penalty does not, so a few
samples move the mixture only on strong evidence, and many decide it freely.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from lasc_torch.learning.splits import places_in_class
from lasc_torch.svm import calibration
from lasc_torch.svm.problems import Problems
from lasc_torch.svm.ridge_proxy import held_out_scores

_MOST_SAMPLES = 1000
_LEAST_IN_A_CLASS = 10
FEWEST_IN_A_CLASS_TO_CHOOSE = 3
_RIDGE = 0.1

_FACTORS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
"""What a prior share may be multiplied by."""
# Both are in nats, as the loss is.
_PENALTY_ON_SHARES = 10.0
_PENALTY_ON_A_VARIANT = 2.0


class Choice(NamedTuple):
    """How one stream enters the mixture."""

    variant: int
    """Which of its Gram matrices is taken."""
    step: int
    """Which of `_FACTORS` multiplies its prior share."""


Mixture = tuple[Choice, ...]


def samples_to_choose_on(problems: Problems, generator: torch.Generator) -> Tensor:
    """True for up to a thousand samples. Of very many classes some are taken, so that each has several."""
    classes = problems.class_numbers
    n_classes = len(problems.classes)
    is_chosen = problems.weights.any(0)
    if int(is_chosen.sum()) <= _MOST_SAMPLES:
        return is_chosen
    places, _ = places_in_class(classes, generator)
    is_chosen &= places < max(_LEAST_IN_A_CLASS, _MOST_SAMPLES // n_classes)
    order_of_classes = torch.randperm(n_classes, generator=generator, device="cpu").to(classes.device)
    sizes = classes[is_chosen].bincount(minlength=n_classes)
    fitting_classes = order_of_classes[sizes[order_of_classes].cumsum(0) <= _MOST_SAMPLES]
    return is_chosen & torch.isin(classes, fitting_classes)


def can_choose(problems: Problems, groups: Tensor | None) -> bool:
    """Whether enough of a class is left when a sample, or its group, is held out."""
    classes = problems.class_numbers
    n_units = len(classes) if groups is None else len((groups * len(problems.classes) + classes).unique())
    return n_units >= FEWEST_IN_A_CLASS_TO_CHOOSE * len(classes.unique())


def choose_mixture(
    grams: Sequence[Sequence[Tensor]], prior: Sequence[float], problems: Problems, groups: Tensor | None
) -> tuple[list[int], list[float]]:
    """Descend from the prior, changing one stream at a time, until no change lowers the cost.

    Args:
        grams: For each stream, the `(samples, samples)` Gram matrix of each variant, the prior's first.
        prior: Each stream's share before any label is seen. They add up to 1.
        problems: The samples' labels and weights.
        groups: A number for each sample. Those that share one are left out together.

    Returns:
        Each stream's variant, and its share.
    """

    def shares_of(mixture: Mixture) -> list[float]:
        weights = [share * _FACTORS[choice.step] for share, choice in zip(prior, mixture, strict=True)]
        return [weight / sum(weights) for weight in weights]

    @cache
    def cost(mixture: Mixture) -> float:
        if not any(_FACTORS[choice.step] for choice in mixture):
            return math.inf
        shares = shares_of(mixture)
        gram = torch.zeros_like(grams[0][0])
        for variants, choice, share in zip(grams, mixture, shares, strict=True):
            gram.add_(variants[choice.variant], alpha=share)
        scores = held_out_scores(gram, problems, groups, [_RIDGE])[0]
        weights = problems.weights / problems.weights.mean()
        loss = calibration.log_loss(scores, problems.signs, weights, problems.multilabel)
        distance = sum((math.sqrt(a) - math.sqrt(b)) ** 2 for a, b in zip(shares, prior, strict=True))
        n_other_variants = sum(choice.variant != 0 for choice in mixture)
        return loss + _PENALTY_ON_SHARES * distance + _PENALTY_ON_A_VARIANT * n_other_variants

    n_variants = [len(variants) for variants in grams]
    best = (Choice(0, _FACTORS.index(1.0)),) * len(grams)
    while True:
        neighbor = min(_neighbors(best, n_variants), key=cost)
        if not cost(neighbor) < cost(best):
            return [choice.variant for choice in best], shares_of(best)
        best = neighbor


def _neighbors(mixture: Mixture, n_variants: Sequence[int]) -> Iterator[Mixture]:
    """The mixtures in which one stream has another variant, or the next smaller or larger share."""
    for stream, (variant, step) in enumerate(mixture):
        others = [Choice(other, step) for other in range(n_variants[stream]) if other != variant]
        others += [Choice(variant, other) for other in (step - 1, step + 1) if 0 <= other < len(_FACTORS)]
        yield from ((*mixture[:stream], choice, *mixture[stream + 1 :]) for choice in others)
