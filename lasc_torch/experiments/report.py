"""What `lasc run` leaves behind: Markdown, plots and JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from torch import Tensor

from lasc_torch._support.files import write_text
from lasc_torch.learning import metrics
from lasc_torch.reports import markdown, plots
from lasc_torch.svm.linear import winning_classes

Table = tuple[list[str], list[list[str]]]


def results_table(summary: dict[str, Any]) -> Table:
    """A row for each method, and a column of percentages for each training size."""
    cells: dict[tuple[str, int], list[str]] = defaultdict(list)
    header = {}
    with_published = any(row["published"] for row in summary["results"])
    for row in summary["results"]:
        count, figure = row["train_per_class"], f"{100 * row[row['metric']]:.1f}"
        header[count] = [f"{count} a class" if count else row["metric"].replace("_", " ")]
        line = cells[row["name"], row["code_size"]]
        line.append(figure if row["deviation"] is None else f"{figure} ± {100 * row['deviation']:.1f}")
        if with_published:
            header[count].append(
                "published" if summary["is_published_benchmark"] else "published, other data"
            )
            line.append(f"{100 * row['published']:.1f}" if row["published"] else "")
    columns = ["method", "code size", *(title for titles in header.values() for title in titles)]
    return columns, [[name, f"{size:,}", *line] for (name, size), line in cells.items()]


def _percentages(row: dict[str, Any]) -> tuple[float, float]:
    return 100 * row[row["metric"]], 100 * (row["deviation"] or 0)


def _curves(summary: dict[str, Any]) -> dict[str, list[tuple[float, ...]]]:
    axis, points = summary["config"]["x_axis"], defaultdict(list)
    several = len(summary["config"]["data"]["train_per_class"]) > 1
    for row in summary["results"]:
        name = row["name"] if axis == "train_per_class" else row["method"]
        name += f", {row['train_per_class']} a class" if several and axis != "train_per_class" else ""
        points[name].append((row[axis], *_percentages(row)))
    return {name: list(zip(*series, strict=True)) for name, series in points.items()}


def write(
    out: Path,
    summary: dict[str, Any],
    scores: Tensor,
    truth: Tensor,
    classes: list[str],
    maps: dict[str, Any],
) -> None:
    """`scores` and `truth` are those of the first method, on the last split."""
    metric, first = summary["results"][0]["metric"].replace("_", " "), summary["results"][0]["name"]
    pictures, axis = {"results.png": "Results"}, summary["config"]["x_axis"]
    if len({(row[axis], row["train_per_class"]) for row in summary["results"]}) > 1:
        plots.lines(out / "results.png", _curves(summary), axis.replace("_", " "), f"{metric}, %")
    else:
        figures = {row["name"]: _percentages(row) for row in summary["results"]}
        plots.dots(out / "results.png", figures, f"{metric}, %")
    if truth.ndim == 1:
        counts = metrics.confusion(truth, winning_classes(scores.T), len(classes))
        plots.confusion_matrix(out / "confusion.png", counts.numpy(), classes)
        pictures["confusion.png"] = f"Confusion matrix of {first}, last split"
    else:
        each = zip(classes, scores.T, truth.T, strict=True)
        found = {
            name: metrics.precision_recall(s[t != 0], t[t != 0] > 0) for name, s, t in each if (t > 0).any()
        }
        series = {name: (recall.tolist(), precision.tolist()) for name, (precision, recall) in found.items()}
        plots.lines(out / "precision-recall.png", series, "recall", "precision")
        pictures["precision-recall.png"] = f"Precision and recall of {first}"
    if maps:
        plots.heat_maps(out / "proximities.png", maps, "subspace", "descriptor")
        pictures["proximities.png"] = "The proximities"
    data = summary["config"]["data"]
    parts = [
        f"# {markdown.text(summary['title'])}",
        f"{metric.capitalize()} in percent on {'validation' if data['validation'] else 'test'} images of "
        f"{summary['dataset']}, {summary['n_classes']} classes; "
        f"mean and deviation over {data['repeats']} split(s).",
        markdown.table(*results_table(summary)),
        *(f"## {markdown.text(title)}\n\n![]({file})" for file, title in pictures.items()),
        f"## Time\n\n{markdown.text(summary['hardware'])}. Work that an earlier run finished is not counted.",
        markdown.table(
            ["stage", "seconds"], [(stage, f"{s:.1f}") for stage, s in summary["seconds"].items()]
        ),
    ]
    if summary["skipped"]:
        parts += ["## Skipped images", "\n".join(f"- {markdown.text(fault)}" for fault in summary["skipped"])]
    write_text(out / "report.md", "\n\n".join(parts) + "\n")
    write_text(out / "results.json", json.dumps(summary, indent=1) + "\n")
