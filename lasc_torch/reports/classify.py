"""The page of `lasc evaluate --report`."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageColor
from torch import Tensor

from lasc_torch.pipeline.attributions import why_no_attributions
from lasc_torch.reports import html
from lasc_torch.reports.bag_cards import bag_cards
from lasc_torch.tasks.classify.evaluation import Evaluation, accuracy_interval
from lasc_torch.tasks.classify.regression_figures import RegressionEvaluation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CARDS = 12
_MOST_CLASSES_IN_A_MATRIX = 40
_MOST_CONFUSED_PAIRS = 10
_N_CONFIDENCE_BINS = 10
_REGIONS_ALONG = 12


def write_report(
    path: Path, evaluation: Evaluation | RegressionEvaluation, model: Any, model_name: Path, data_name: Path
) -> None:
    """Write one page with the figures, the mistakes or errors, and what spoke for each bag's answer.

    Args:
        path: The file to write.
        evaluation: What is to be shown.
        model: The model that was evaluated. It explains bags, and its most confident mistakes on images.
        model_name: Its file, for the heading.
        data_name: The folder or table of the samples, for the heading.
    """
    samples = evaluation.samples
    write = partial(
        html.write_page,
        path,
        model_name=model_name,
        data_name=data_name.resolve().name,
        names=html.short_names(samples.names)
        if samples.are_files
        else {name: name for name in samples.names},
        noun=samples.noun,
        name_column=samples.name_column,
        group_column=samples.facts.get("group_column", "group"),
        summary=evaluation.summary(),
        bags=bag_cards(evaluation, model) if samples.are_bags else [],
        orange=html.ORANGE,
        blue=html.BLUE,
    )
    if isinstance(evaluation, RegressionEvaluation):
        write("regression.html", plot=html.plot_uri(partial(_draw_predictions, evaluation), 5, 4))
        return
    mistakes = evaluation.mistakes()
    pictured = [] if samples.are_bags else mistakes[:_MOST_CARDS]
    counts = evaluation.confusion_matrix()
    has_matrix = counts is not None and len(counts) <= _MOST_CLASSES_IN_A_MATRIX
    has_calibration = "calibration_error" in write.keywords["summary"]
    write(
        "classify.html",
        is_multilabel=evaluation.predictions.is_multilabel,
        classes=evaluation.by_class(),
        matrix=counts.tolist() if counts is not None and has_matrix else None,
        pairs=_confused_pairs(evaluation),
        mistakes=[evaluation.outcome(row) for row in mistakes],
        pictures=[_pictures(evaluation, model, row) for row in pictured],
        reliability=html.plot_uri(partial(_draw_reliability, evaluation), 5, 3.6)
        if has_calibration
        else None,
    )


def _confused_pairs(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The commonest kinds of mistake."""
    counts = evaluation.confusion_matrix()
    if counts is None:
        return []
    np.fill_diagonal(counts, 0)
    classes = evaluation.predictions.classes
    pairs = [
        {"truth": classes[truth], "label": classes[label], "count": int(counts[truth, label])}
        for truth, label in np.argwhere(counts)
    ]
    return sorted(pairs, key=lambda pair: -pair["count"])[:_MOST_CONFUSED_PAIRS]


def _pictures(evaluation: Evaluation, model: Any, row: int) -> list[str]:
    """A mistake's image and, if a gradient passes through the model, the map of what misled it."""
    image = evaluation.samples.inputs[row]
    # 1 for a label that was wrongly given, and -1 for one that was wrongly withheld.
    errors = evaluation.predictions.chosen[row].astype(np.float32) - evaluation.truth[row]
    wrong = np.flatnonzero(errors)
    pixels = model._shown(image, html.THUMBNAIL_SIZE)
    if why_no_attributions(model.encoder_, model.reducer_):
        return [html.picture_uri(pixels)]
    maps = model.attributions(image, classes=model.classes_[wrong].tolist())
    toward_the_mistake = torch.from_numpy(np.tensordot(errors[wrong], maps, axes=1))
    return [html.picture_uri(pixels), html.picture_uri(overlay(pixels, toward_the_mistake))]


def overlay(pixels: Tensor, attribution: Tensor) -> Tensor:
    """The image in pale grey, tinted orange where the map is positive and blue where it is negative.

    Args:
        pixels: `(1 or 3, h, w)`, as uint8 or as floats in [0, 1].
        attribution: `(H, W)`, of any size and scale.

    Returns:
        `(3, h, w)` in [0, 1].
    """
    brightness = (pixels / 255 if pixels.dtype == torch.uint8 else pixels).mean(0)
    pale = 0.4 + 0.6 * brightness
    # Single descriptors are noisy, and it is regions that a reader can make sense of.
    n_regions = [math.ceil(_REGIONS_ALONG * side / max(pale.shape)) for side in pale.shape]
    by_region = F.interpolate(attribution[None, None].float(), n_regions, mode="area")
    signed = F.interpolate(by_region, pale.shape, mode="bicubic")[0, 0]
    # A few extreme pixels must not leave all the others without colour.
    full_scale = signed.abs().quantile(0.99).clamp(min=torch.finfo(signed.dtype).tiny)
    strength = (signed.abs() / full_scale).clamp(max=1)
    tint = torch.where(signed > 0, _rgb(html.ORANGE), _rgb(html.BLUE))
    return torch.lerp(pale, tint * (0.5 + 0.5 * pale), 0.8 * strength)


def _rgb(colour: str) -> Tensor:
    return torch.tensor(ImageColor.getrgb(colour)).view(3, 1, 1) / 255


def _draw_predictions(evaluation: RegressionEvaluation, axes: "Axes") -> None:
    axes.axline((evaluation.truth[0],) * 2, slope=1, color=html.MUTED, linestyle="--", linewidth=1)
    axes.plot(evaluation.truth, evaluation.predicted, "o", color=html.ACCENT, alpha=0.6, markersize=4)
    axes.set(xlabel="truth", ylabel="prediction")


def _draw_reliability(evaluation: Evaluation, axes: "Axes") -> None:
    """Each bin of probabilities, against the share of its labels that were right."""
    assert evaluation.predictions.probabilities is not None
    confidence = evaluation.predictions.probabilities.max(1)
    bins = np.minimum((confidence * _N_CONFIDENCE_BINS).astype(int), _N_CONFIDENCE_BINS - 1)
    axes.plot([0, 1], [0, 1], color=html.MUTED, linestyle="--", linewidth=1)
    for number in np.unique(bins):
        is_right = evaluation.is_right[bins == number]
        stated = confidence[bins == number].mean()
        low, high = accuracy_interval(is_right)
        axes.vlines(stated, low, high, color=html.ACCENT, alpha=0.35, linewidth=3)
        axes.plot(stated, is_right.mean(), "o", color=html.ACCENT)
    axes.set(xlabel="probability of the predicted label", ylabel="share that was right")
