"""The reports' pictures. They are drawn without pyplot, so no window or global state is involved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from lasc_torch._support.files import replacing

_MOST_NAMED_CLASSES = 40
_MOST_MARKED_POINTS = 29
_LEAST_RATIO_FOR_LOG_SCALE = 12
# The palette's ten strong colours first, and then their pale twins.
_COLORS = [matplotlib.colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]


@contextmanager
def figure(path: Path, width: float = 8, height: float = 5) -> Iterator[Figure]:
    """A canvas of that size in inches, which is saved to `path` when the block ends."""
    # Names such as "$x$" are to be shown as they are.
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        canvas = Figure((width, height), layout="constrained")
        yield canvas
        with replacing(path) as partial:
            canvas.savefig(partial, dpi=110)


def lines(
    path: Path,
    series: Mapping[str, Sequence[Sequence[float]]],
    x_label: str,
    y_label: str,
    baseline: float | None = None,
) -> None:
    """Draw a curve for each name. The x axis is logarithmic if its values are far apart.

    Args:
        path: The picture to write.
        series: For each name its x, its y and optionally the deviation of y.
        x_label: The title of the x axis.
        y_label: The title of the y axis.
        baseline: Where to draw a dashed level line.
    """
    with figure(path) as canvas:
        axes = canvas.subplots()
        handles: dict[str, Any] = {}
        for (name, (x, y, *spread)), color in zip(series.items(), cycle(_COLORS)):
            marker = "o" if len(x) <= _MOST_MARKED_POINTS else ""
            deviations = spread[0] if spread else None
            handles[name] = axes.errorbar(
                x, y, deviations, marker=marker, color=color, markersize=4, capsize=2
            )
        if baseline is not None:
            handles["baseline"] = axes.axhline(baseline, color="black", linestyle="--")
        all_x = [x for curve in series.values() for x in curve[0]]
        is_wide = min(all_x) > 0 and max(all_x) > _LEAST_RATIO_FOR_LOG_SCALE * min(all_x)
        if is_wide and x_label != "recall":
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
        canvas.legend(list(handles.values()), list(handles), loc="outside right upper", fontsize="small")


def dots(path: Path, figures: Mapping[str, tuple[float, float]], label: str) -> None:
    """Draw a row for each name, with its value and deviation, on an axis with the title `label`."""
    values, deviations = zip(*figures.values(), strict=True)
    with figure(path, height=1 + 0.35 * len(figures)) as canvas:
        axes = canvas.subplots()
        axes.errorbar(values, list(figures), xerr=deviations, fmt="o", capsize=2)
        axes.set(xlabel=label, ylim=(len(figures) - 0.5, -0.5))
        axes.grid(alpha=0.3)


def confusion_matrix(path: Path, counts: Any, classes: Sequence[str]) -> None:
    """Draw an array of `(true class, predicted class)` counts, as shares of each true class."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    with figure(path, height=7) as canvas:
        axes = canvas.subplots()
        canvas.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1))
        axes.set(xlabel="predicted class", ylabel="true class")
        if len(classes) <= _MOST_NAMED_CLASSES:
            axes.set_xticks(range(len(classes)), classes, rotation=90)
            axes.set_yticks(range(len(classes)), classes)


def heat_maps(path: Path, maps: Mapping[str, Any], x_label: str, y_label: str) -> None:
    """Draw matrices of values in [0, 1] above each other, each under its title."""
    with figure(path, height=2.2 * len(maps)) as canvas:
        panels = canvas.subplots(len(maps), squeeze=False)[:, 0]
        for axes, (title, values) in zip(panels, maps.items(), strict=True):
            canvas.colorbar(axes.imshow(values, aspect="auto", interpolation="nearest", vmin=0, vmax=1))
            axes.set(title=title, ylabel=y_label)
        panels[-1].set_xlabel(x_label)


def scatter(path: Path, points: Any, labels: Any, classes: Sequence[str]) -> None:
    """Draw `(N, 2)` points in the colours of their `(N,)` class numbers."""
    with figure(path, height=6) as canvas:
        axes = canvas.subplots()
        clouds = []
        for number, color in zip(range(len(classes)), cycle(_COLORS)):
            members = points[labels == number]
            clouds.append(axes.scatter(members[:, 0], members[:, 1], s=4, color=color))
        axes.set(xticks=[], yticks=[])
        if len(classes) <= len(_COLORS):
            canvas.legend(clouds, classes, loc="outside right upper", markerscale=3, fontsize="small")
