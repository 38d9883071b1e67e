"""The reports' pictures. They are drawn without pyplot, so no window or global state is involved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from lasc_torch._support.files import replacing

_MOST_NAMED_CLASSES = 40
_MOST_MARKED_POINTS = 12
_MOST_TICKS = 8
# The palette's ten strong colours first, and then their pale twins.
_COLORS = [matplotlib.colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
# Nine shapes and four dashes tell 36 curves apart in grey.
_MARKERS = "os^DvPX<>"
_DASHES = ("-", "--", "-.", ":")
# Names such as "$x$" are shown as they are, and publishers refuse the Type 3 fonts that are the default.
_STYLE: Any = {"text.parse_math": False, "axes.formatter.use_mathtext": False, "pdf.fonttype": 42}


@contextmanager
def figure(path: Path, width: float = 8, height: float = 5, with_pdf: bool = True) -> Iterator[Figure]:
    """A canvas of that size in inches. When the block ends it is saved to `path`, and as a PDF beside it."""
    with matplotlib.rc_context(_STYLE):
        canvas = Figure((width, height), layout="constrained")
        yield canvas
        for file in [path, path.with_suffix(".pdf")] if with_pdf else [path]:
            with replacing(file) as partial:
                canvas.savefig(partial, dpi=110)


def lines(
    path: Path,
    series: Mapping[str, Sequence[Sequence[float]]],
    x_label: str,
    y_label: str,
    *,
    title: str = "",
    baseline: float | None = None,
    sizes: bool = False,
) -> None:
    """Draw a curve for each name.

    Args:
        path: The picture to write.
        series: For each name its x, its y and optionally half the width of y's interval.
        x_label: The title of the x axis.
        y_label: The title of the y axis.
        title: The plot's own.
        baseline: Where to draw a level line.
        sizes: Whether x counts something, and so gets a logarithmic axis.
    """
    with figure(path) as canvas:
        axes = canvas.subplots()
        handles = draw_curves(axes, series, sizes)
        if baseline is not None:
            handles["baseline"] = axes.axhline(baseline, color="black", linewidth=1)
        axes.set(xlabel=x_label, ylabel=y_label, title=title)
        canvas.legend(list(handles.values()), list(handles), loc="outside right upper", fontsize="small")


def draw_curves(axes: Any, series: Mapping[str, Sequence[Sequence[float]]], sizes: bool) -> dict[str, Any]:
    """Draw what `lines` takes on any axes, and return each name's handle for a legend."""
    handles = {}
    styles = zip(cycle(_COLORS), cycle(_MARKERS), cycle(_DASHES))
    for (name, (x, y, *spread)), (color, marker, dashes) in zip(series.items(), styles, strict=False):
        handles[name] = axes.errorbar(
            x,
            y,
            spread[0] if spread and any(spread[0]) else None,
            color=color,
            marker=marker,
            linestyle=dashes,
            markevery=1 + len(x) // _MOST_MARKED_POINTS if len(x) > _MOST_MARKED_POINTS else 1,
            markersize=5,
            capsize=2,
        )
    all_x = {x for curve in series.values() for x in curve[0]}
    if sizes:
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_locator=NullLocator())
        if len(all_x) <= _MOST_TICKS:
            axes.set_xticks(sorted(all_x))
    elif all(isinstance(x, int) for x in all_x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    return handles


def dots(path: Path, figures: Mapping[str, tuple[float, float]], label: str, title: str) -> None:
    """Draw a row for each name, with its value and half its interval, on an axis that has the `label`."""
    values, spreads = zip(*figures.values(), strict=True)
    with figure(path, height=1.3 + 0.35 * len(figures)) as canvas:
        axes = canvas.subplots()
        axes.errorbar(values, list(figures), xerr=spreads if any(spreads) else None, fmt="o", capsize=2)
        axes.set(xlabel=label, ylim=(len(figures) - 0.5, -0.5), title=title)
        axes.grid(alpha=0.3)


def confusion_matrix(path: Path, counts: Any, classes: Sequence[str], title: str) -> None:
    """Draw an array of `(true class, predicted class)` counts, as shares of each true class."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    with figure(path, height=7) as canvas:
        axes = canvas.subplots()
        canvas.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1))
        axes.set(xlabel="predicted class", ylabel="true class", title=title)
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
        for number, color, marker in zip(range(len(classes)), cycle(_COLORS), cycle(_MARKERS)):
            members = points[labels == number]
            clouds.append(axes.scatter(members[:, 0], members[:, 1], s=6, color=color, marker=marker))
        axes.set(xticks=[], yticks=[])
        if len(classes) <= len(_COLORS):
            canvas.legend(clouds, classes, loc="outside right upper", markerscale=3, fontsize="small")
