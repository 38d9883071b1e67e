"""Probabilities from an SVM's scores, by temperature scaling (Guo et al. 2017).

The scores are multiplied by one positive slope and go through a softmax. Where classes are uneven, or
the SVM was made to favour some, each class gets an offset too. Except for that favour, which the offsets
take out, the most probable class is always the one of the highest score.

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
_OFFSET_STEPS = 8


def fit(
    scores: Tensor, signs: Tensor, weights: Tensor, multilabel: bool, with_offsets: bool = False
) -> tuple[Tensor, Tensor]:
    """The slopes and the offsets under which the true labels are most likely.

    Args:
        scores: From models that had not seen the samples, `(problems, samples)`.
        signs: +1 where the sample is a positive of the problem and -1 elsewhere, `(problems, samples)`.
        weights: How much each sample counts in each problem, `(problems, samples)`.
        multilabel: Whether each problem is a label of its own.
        with_offsets: Without it, they are zeros.

    Returns:
        A slope for each choice, `(choices,)`, and an offset for each of its options, `(choices, options)`.
    """
    options, truth, weights = _choices(scores, signs, weights, multilabel)
    # As in Platt's method the labels are doubted a little, or scores with no error would ask for certainty.
    doubt = 1 / (weights.count_nonzero(1)[:, None].double() + 2)
    targets = (doubt / (options.shape[2] - 1))[:, :, None].expand_as(options).clone()
    targets.scatter_(2, truth, (1 - doubt)[:, :, None].expand(truth.shape))
    weights = weights[:, :, None]
    offsets = torch.zeros_like(options[:, :1])

    # The loss is convex in the slope, so the sign of its derivative says which way the minimum lies.
    spreads = options.std(2).mean(1)
    log_slopes = -spreads.where(spreads > 0, 1).log()
    step = math.log(_SLOPE_RANGE) / 2
    for _ in range(_BISECTIONS):
        logits = log_slopes.exp()[:, None, None] * options
        for _ in range(_OFFSET_STEPS if with_offsets else 0):
            shares = (logits + offsets).softmax(2)
            excess = (weights * (shares - targets)).sum(1, keepdim=True)
            curvature = (weights * shares * (1 - shares)).sum(1, keepdim=True)
            # Half of Newton's step, as all options move at once.
            offsets -= (excess / curvature / 2).nan_to_num(0).clamp(-1, 1)
        derivatives = (weights * ((logits + offsets).softmax(2) - targets) * options).sum((1, 2))
        log_slopes -= step * derivatives.sign()
        step /= 2
    return log_slopes.exp(), offsets[:, 0]


def log_loss(scores: Tensor, signs: Tensor, weights: Tensor, multilabel: bool) -> float:
    """Minus the log probability of the true labels under the slopes of `fit`, summed by weight."""
    slopes, _ = fit(scores, signs, weights, multilabel)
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


def probabilities(
    scores: Tensor,
    slopes: Tensor,
    multilabel: bool,
    offsets: Tensor | None = None,
    keeps_winners: bool = True,
) -> Tensor:
    """Turn scores `(problems, samples)` into probabilities, `(samples, classes)` or `(samples, labels)`."""
    options = _as_options(scores, multilabel)
    logits = slopes[:, None, None] * options
    logits = logits if offsets is None else logits + offsets[:, None]
    winners = options.argmax(2, keepdim=True)
    shares = (logits.scatter(2, winners, logits.amax(2, keepdim=True)) if keeps_winners else logits).softmax(
        2
    )
    if keeps_winners:
        # That, or rounding, can leave a winner with no more than a rival, or than an even share.
        runners_up = shares.scatter(2, winners, 0).amax(2, keepdim=True)
        to_beat = runners_up.clamp(min=1 / options.shape[2])
        just_above = to_beat.nextafter(torch.ones_like(to_beat))
        shares.scatter_reduce_(2, winners, just_above, "amax")
    return shares[:, :, 1].T if multilabel else shares[0]


def _as_options(scores: Tensor, multilabel: bool) -> Tensor:
    if multilabel or len(scores) == 1:
        return torch.stack([torch.zeros_like(scores), scores], 2)
    return scores.T[None]
