"""Probabilities from an SVM's scores, by temperature scaling (Guo et al. 2017).

The scores are multiplied by one positive slope and go through a softmax. With no offset and no
slope for each class, the most probable class is always the one of the highest score.

Every kind of problem is laid out as *choices* among *options*, `(choices, samples, options)`:

    3 classes,  scores (2, -1, 0)  ->  one choice:   (2, -1, 0)
    2 classes,  score 2            ->  one choice:   (0, 2)
    2 labels,   scores (2, -1)     ->  two choices:  (0, 2) and (0, -1), each with its own slope
"""

import math

import torch
from torch import Tensor

_SLOPE_RANGE = 1e3
_BISECTIONS = 14


def fit_slopes(scores: Tensor, signs: Tensor, weights: Tensor, multilabel: bool) -> Tensor:
    """The slopes under which the true labels are most likely.

    Args:
        scores: From models that had not seen the samples, `(problems, samples)`.
        signs: +1 where the sample is a positive of the problem and -1 elsewhere, `(problems, samples)`.
        weights: How much each sample counts in each problem, `(problems, samples)`.
        multilabel: Whether each problem is a label of its own.

    Returns:
        A slope for each choice, `(choices,)`.
    """
    options, truth, weights = _choices(scores, signs, weights, multilabel)
    # As in Platt's method the labels are doubted a little, or scores with no error would ask for certainty.
    doubt = 1 / (weights.count_nonzero(1)[:, None].double() + 2)
    true_scores = options.gather(2, truth)[:, :, 0]
    other_scores = (options.sum(2) - true_scores) / (options.shape[2] - 1)
    targets = true_scores.lerp(other_scores, doubt)

    # The loss is convex in the slope, so the sign of its derivative says which way the minimum lies.
    spreads = options.std(2).mean(1)
    log_slopes = -spreads.where(spreads > 0, 1).log()
    step = math.log(_SLOPE_RANGE) / 2
    for _ in range(_BISECTIONS):
        shares = (log_slopes.exp()[:, None, None] * options).softmax(2)
        expected_scores = (shares * options).sum(2)
        derivatives = (weights * (expected_scores - targets)).sum(1)
        log_slopes -= step * derivatives.sign()
        step /= 2
    return log_slopes.exp()


def log_loss(scores: Tensor, signs: Tensor, weights: Tensor, multilabel: bool) -> float:
    """Minus the log probability of the true labels under the slopes of `fit_slopes`, summed by weight."""
    slopes = fit_slopes(scores, signs, weights, multilabel)
    options, truth, weights = _choices(scores, signs, weights, multilabel)
    log_shares = (slopes[:, None, None] * options).log_softmax(2)
    return -float((weights * log_shares.gather(2, truth)[:, :, 0]).sum())


def _choices(scores: Tensor, signs: Tensor, weights: Tensor, multilabel: bool) -> tuple[Tensor, ...]:
    """The options' scores, the true option `(choices, samples, 1)`, and the weights `(choices, samples)`."""
    options = _as_options(scores.double(), multilabel)
    truth = _as_options(signs, multilabel).argmax(2, keepdim=True)
    if options.shape[2] > 2:
        weights = weights.gather(0, truth[:, :, 0])
    return options, truth, weights


def probabilities(scores: Tensor, slopes: Tensor, multilabel: bool) -> Tensor:
    """Turn scores `(problems, samples)` into probabilities, `(samples, classes)` or `(samples, labels)`."""
    options = _as_options(scores, multilabel)
    shares = (slopes[:, None, None] * options).softmax(2)
    # Rounding can leave a narrow winner with no more than a rival, or than an even share.
    winners = options.argmax(2, keepdim=True)
    runners_up = shares.scatter(2, winners, 0).amax(2, keepdim=True)
    to_beat = runners_up.clamp(min=1 / options.shape[2])
    just_above = to_beat.nextafter(torch.ones_like(to_beat))
    shares.scatter_reduce_(2, winners, just_above, "amax")
    return shares[:, :, 1].T if multilabel else shares[0]


def _as_options(scores: Tensor, multilabel: bool) -> Tensor:
    if multilabel or len(scores) == 1:
        return torch.stack([torch.zeros_like(scores), scores], 2)
    return scores.T[None]
