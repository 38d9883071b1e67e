"""For a report, each bag's attributions: drawn at its `coords`, and its top instances listed."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from lasc_torch.data.features.feature_files import bag_coords
from lasc_torch.data.samples import Samples
from lasc_torch.pipeline.attributions import why_no_attributions
from lasc_torch.reports import html
from lasc_torch.tasks.classify.evaluation import Evaluation
from lasc_torch.tasks.classify.regression_figures import RegressionEvaluation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A page with more would be too heavy to open.
_MOST_CARDS = 300
_N_TOP = 5
_FAINT = 0.1
_INCHES = 2.2
_TISSUE = "#dde1e8"


def bag_cards(evaluation: Evaluation | RegressionEvaluation, model: Any) -> list[dict[str, Any]]:
    """Each bag's outcome, with its `pictures` and its `top` instances. The worst answers come first."""
    if why_no_attributions(model.encoder_, None):
        return []
    if isinstance(evaluation, RegressionEvaluation):
        rows = evaluation.worst_first()
    else:
        rows = [*evaluation.mistakes(), *np.flatnonzero(evaluation.is_right)]
    amounts = {row: model.attributions(evaluation.samples.inputs[row]) for row in rows[:_MOST_CARDS]}
    if isinstance(evaluation, Evaluation):
        amounts = {row: own[:, evaluation.predictions.scores[row].argmax()] for row, own in amounts.items()}
    # Unlike single amounts, their total does not fall as bags grow. It keeps a bag with nothing to show pale.
    ample = max(np.abs(own).sum() for own in amounts.values()) / 2 or 1
    return [
        evaluation.outcome(row) | _explained(evaluation.samples, row, own, min(1, np.abs(own).sum() / ample))
        for row, own in amounts.items()
    ]


def _explained(samples: Samples, row: int, amounts: NDArray[Any], strength: float) -> dict[str, Any]:
    coords = bag_coords(samples.inputs[row]) if samples.are_files and len(amounts) else None
    top = np.argsort(-amounts, kind="stable")[:_N_TOP]
    places = [""] * len(top) if coords is None else [f"{x:.10g}, {y:.10g}" for x, y in coords[top]]
    shades = strength * amounts / (np.abs(amounts).max(initial=0) or 1)
    draw = None if coords is None else partial(_draw, coords, shades, top[shades[top] > _FAINT])
    return {
        "pictures": [html.plot_uri(draw, _INCHES, _INCHES)] if draw else [],
        "top": list(zip(top.tolist(), places, amounts[top].tolist(), strict=True)),
    }


def _draw(coords: NDArray[Any], shades: NDArray[Any], ringed: NDArray[Any], axes: "Axes") -> None:
    """A tile for each instance, from blue at a shade of -1 to orange at 1."""
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import LinearSegmentedColormap

    distinct = np.unique(coords, axis=0)
    side = np.median(KDTree(distinct).query(distinct, [2])[0]) if len(distinct) > 1 else 1.0
    # Where tiles overlap, the strongest lies on top.
    order = np.abs(shades).argsort()
    corners = coords[order, None] + side / 2 * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    colours = LinearSegmentedColormap.from_list("", [html.BLUE, _TISSUE, html.ORANGE])
    axes.add_collection(
        PolyCollection(corners, facecolors=colours((1 + shades[order]) / 2), antialiased=False)
    )
    axes.plot(*coords[ringed].T, "o", color=html.INK, fillstyle="none", markersize=8, markeredgewidth=0.6)
    axes.set_aspect("equal")
    axes.invert_yaxis()
    axes.set_axis_off()
