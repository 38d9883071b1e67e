"""How much each descriptor adds to each class's score, and a picture of that."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch.bags import Bags
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import ONLY, StreamEncoder
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.ridge import RidgeHead

_MOST_CELLS_ALONG = 64
# The slope of a square root from 0 to x is its gradient at x / 4.
_STEP_IN_TERMS = 0.25


def attributions(
    bag: Bags | Mapping[str, Bags],
    encoder: Encoder | StreamEncoder,
    classifier: LinearSVM | RidgeHead,
    reducer: Any = None,
    columns: Sequence[int] | None = None,
) -> Tensor:
    """What each class's score would lose, to first order, if a descriptor were left out.

    That is the descriptor's weight times the gradient of the score with respect to that weight. Where a
    code has unit length, a bag's attributions add up to about zero, and not to its score.

    Args:
        bag: `Bags` of one bag of N descriptors, on the encoder's device. For streams, one for each
            extractor by name; their descriptors count in that order.
        encoder: A fitted encoder.
        classifier: The SVM that was fitted on its codes, or the regression, which counts as one class.
        reducer: The stage between them, if any. It must have `to_module`.
        columns: The numbers of the classes that are wanted, by default all. Each takes a backward pass.

    Returns:
        `(N, classes)`. With two classes, the first column is minus the second.
    """
    described = {ONLY: bag} if isinstance(bag, Bags) else bag
    streams = StreamEncoder.of(encoder)
    for bags in described.values():
        if len(bags) != 1:
            raise ValueError(f"attributions are for one bag at a time; got {len(bags)}")
    if obstacle := why_no_attributions(encoder, reducer):
        raise obstacle
    lengths = {name: len(bags.values) for name, bags in described.items()}
    with torch.inference_mode(False), torch.enable_grad():
        head = _head(classifier, reducer).to(streams.device)
        factors = torch.ones(sum(lengths.values()), dtype=streams.dtype, device=streams.device)
        factors.requires_grad_()
        factors_of = dict(zip(described, factors.split(list(lengths.values())), strict=True))
        weighted = {name: _weighted(bags, factors_of[name]) for name, bags in described.items()}
        sums = streams.pooled_by(lambda stream: stream.pool(weighted[stream.features]))
        for name, stream in streams.streams.items():
            sums[name] = _with_finite_slope(sums[name], stream.encoder, lengths[stream.features])
        scores = head(streams.join(sums).float())[0]
        if isinstance(classifier, LinearSVM) and len(scores) < len(classifier.classes_):
            scores = torch.cat([-scores, scores])
        if columns is not None:
            scores = scores[list(columns)]
        if len(factors) == 0:
            return factors.new_zeros(0, len(scores))
        return torch.stack([torch.autograd.grad(score, factors, retain_graph=True)[0] for score in scores], 1)


def why_no_attributions(encoder: Encoder | StreamEncoder, reducer: Any) -> Exception | None:
    """The error that `attributions` raises for these stages, or None."""
    if any(stream.encoder.pooling == "max" for stream in StreamEncoder.of(encoder).streams.values()):
        return ValueError(
            "under max pooling another descriptor takes the place of one that is left out, so none has a "
            "part of the score that is its own; for attributions, fit an encoder with pooling='sum'"
        )
    if reducer is not None and not hasattr(reducer, "to_module"):
        return TypeError(
            f"no gradient passes through the reducer {type(reducer).__name__}; for attributions use "
            "one of lasc_torch's that has to_module, such as PCA or LDA"
        )
    return None


def _weighted(bag: Bags, factors: Tensor) -> Bags:
    # Copies, because autograd refuses tensors that were made in inference mode.
    values = bag.values.detach().clone()
    xy = None if bag.xy is None else bag.xy.clone()
    weights = factors if bag.weights is None else factors * bag.weights.detach().clone()
    return Bags(values, (0, len(values)), xy, weights)


def _with_finite_slope(sums: Tensor, encoder: Encoder, n_descriptors: int) -> Tensor:
    """The same sums, with a gradient that stays true to a whole descriptor under a signed power.

    A power below 1 is infinitely steep at zero, so one sum that happens to lie near zero would drown
    all others. But leaving a descriptor out moves a sum by a finite step, over which the slope is
    bounded.
    """
    fixed = sums.detach()
    # A sum of n terms of either sign is about sqrt(n) times one of them.
    terms_in_a_sum = max(1.0, n_descriptors / encoder.size)
    typical_term = fixed.square().mean(-1, keepdim=True).sqrt() / terms_in_a_sum**0.5
    step = _STEP_IN_TERMS * typical_term
    damping = (fixed.abs() / step).nan_to_num(1.0).clamp(max=1) ** (1 - encoder.power)
    return fixed + damping * (sums - fixed)


def _head(classifier: LinearSVM | RidgeHead, reducer: Any) -> nn.Module:
    """One module from codes to scores."""
    if reducer is None:
        return classifier.to_module()
    return nn.Sequential(reducer.to_module(), classifier.to_module())


def as_maps(amounts: Tensor, xy: Tensor, height: int, width: int) -> Tensor:
    """Spread each descriptor's amounts over the pixels around it.

    The spread is about the distance between descriptors, and a map adds up to its column's sum.

    Args:
        amounts: `(N, classes)`.
        xy: The descriptors' positions in [0, 1], `(N, 2)`.
        height: The maps' height.
        width: The maps' width.

    Returns:
        `(classes, height, width)`.
    """
    # A cell is to hold several descriptors even where they are sparse, or the map would show their grid.
    n_cells = max(1.0, len(xy) / 8)
    cell_side = max((height * width / n_cells) ** 0.5, max(height, width) / _MOST_CELLS_ALONG, 1)
    down = _spreading(xy[:, 1], height, cell_side)
    across = _spreading(xy[:, 0], width, cell_side)
    coarse = torch.stack([(down.T * column) @ across for column in amounts.float().T])
    maps = F.interpolate(coarse[None], (height, width), mode="bilinear")[0]
    return maps * (coarse[0].numel() / (height * width))


def _spreading(positions: Tensor, n_pixels: int, cell_side: float) -> Tensor:
    """Each position's Gaussian shares of the cells along one axis, `(N, cells)`."""
    n_cells = min(n_pixels, max(1, round(2 * n_pixels / cell_side)))
    centers = torch.arange(n_cells, device=positions.device) + 0.5
    offsets = positions[:, None].float() * n_cells - centers
    return torch.softmax(-offsets.square() / 2, 1)
