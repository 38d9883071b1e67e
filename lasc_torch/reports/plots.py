"""The reports' pictures. They are drawn without pyplot, so no window or global state is involved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from lasc_torch._support.files import replacing

_MOST_NAMED_CLASSES = 40
_COLORS = [matplotlib.colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]


@contextmanager
def figure(path: Path, width: float = 8, height: float = 5) -> Iterator[Figure]:
    # Names such as "$x$" are to be shown as they are.
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        yield (canvas := Figure((width, height), layout="constrained"))
        with replacing(path) as partial:
            canvas.savefig(partial, dpi=110)


def lines(
    path: Path,
    series: Mapping[str, Sequence[Sequence[float]]],
    x_label: str,
    y_label: str,
    baseline: float | None = None,
) -> None:
    """Each series is its x, its y and optionally the deviation of y."""
    with figure(path) as canvas:
        axes = canvas.subplots()
        handles: dict[str, Any] = {}
        for i, (name, (x, y, *spread)) in enumerate(series.items()):
            style: dict[str, Any] = {"marker": "o" if len(x) < 30 else "", "color": _COLORS[i % 20]}
            handles[name] = axes.errorbar(
                x, y, spread[0] if spread else None, markersize=4, capsize=2, **style
            )
        if baseline is not None:
            handles["baseline"] = axes.axhline(baseline, color="black", linestyle="--")
        xs = [value for x, *_ in series.values() for value in x]
        if min(xs) > 0 and max(xs) > 12 * min(xs) and x_label != "recall":
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
        canvas.legend(list(handles.values()), list(handles), loc="outside right upper", fontsize="small")


def dots(path: Path, figures: Mapping[str, tuple[float, float]], label: str) -> None:
    """A row for each name, with its value and deviation."""
    with figure(path, 8, 1 + 0.35 * len(figures)) as canvas:
        axes, (values, deviations) = canvas.subplots(), zip(*figures.values(), strict=True)
        axes.errorbar(values, list(figures), xerr=deviations, fmt="o", capsize=2)
        axes.set(xlabel=label, ylim=(len(figures) - 0.5, -0.5))
        axes.grid(alpha=0.3)


def confusion_matrix(path: Path, counts: Any, classes: Sequence[str]) -> None:
    with figure(path, 8, 7) as canvas:
        axes = canvas.subplots()
        canvas.colorbar(
            axes.imshow(counts / counts.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
        )
        axes.set(xlabel="predicted class", ylabel="true class")
        if len(classes) <= _MOST_NAMED_CLASSES:
            axes.set_xticks(range(len(classes)), classes, rotation=90)
            axes.set_yticks(range(len(classes)), classes)


def heat_maps(path: Path, maps: Mapping[str, Any], x_label: str, y_label: str) -> None:
    with figure(path, 8, 2.2 * len(maps)) as canvas:
        for axes, (name, values) in zip(canvas.subplots(len(maps)), maps.items(), strict=True):
            canvas.colorbar(axes.imshow(values, aspect="auto", interpolation="nearest", vmin=0, vmax=1))
            axes.set(title=name, ylabel=y_label)
        axes.set_xlabel(x_label)


def scatter(path: Path, points: Any, labels: Any, classes: Sequence[str]) -> None:
    with figure(path, 8, 6) as canvas:
        axes = canvas.subplots()
        clouds = [
            axes.scatter(points[labels == i, 0], points[labels == i, 1], s=4, color=_COLORS[i % 20])
            for i in range(len(classes))
        ]
        axes.set(xticks=[], yticks=[])
        if len(classes) <= len(_COLORS):
            canvas.legend(clouds, classes, loc="outside right upper", markerscale=3, fontsize="small")
