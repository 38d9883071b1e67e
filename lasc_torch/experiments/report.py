"""What `lasc run` leaves behind: Markdown, plots and JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from lasc_torch._support.files import write_text
from lasc_torch.experiments.split_run import Outcome
from lasc_torch.learning import metrics
from lasc_torch.reports import markdown, plots
from lasc_torch.svm.problems import winning_classes

Summary = dict[str, Any]
"""What `results.json` holds."""
Table = tuple[list[str], list[list[str]]]
"""A header and its rows."""


def write(out: Path, summary: Summary, shown: Outcome, classes: list[str], maps: dict[str, Any]) -> None:
    """Write the report.

    Args:
        out: The folder to write in.
        summary: The run's results.
        shown: The outcome whose confusion matrix, or precision and recall, is drawn.
        classes: The classes' names.
        maps: The proximities' heat maps by title, if any.
    """
    _draw_results(out / "results.png", summary)
    titles = {"results.png": "Results"}
    if shown.split.test.labels.ndim == 1:
        _draw_confusion(out / "confusion.png", shown, classes, summary["title"])
        titles["confusion.png"] = f"Confusion matrix of {shown.name}, last split"
    else:
        _draw_precision_recall(out / "precision-recall.png", shown, classes, summary["title"])
        titles["precision-recall.png"] = f"Precision and recall of {shown.name}"
    if maps:
        plots.heat_maps(out / "proximities.png", maps, "subspace", "descriptor")
        titles["proximities.png"] = "The proximities"
    write_text(out / "report.md", _page(summary, titles))
    write_text(out / "results.json", json.dumps(summary, indent=1) + "\n")


def results_table(summary: Summary) -> Table:
    """A row for each method, and a column of percentages for each training size."""
    with_published = any(row["published"] for row in summary["results"])
    split_note = f", {summary['other_split']}" if summary["other_split"] else ""
    published_title = "published, other split" if split_note else "published"
    if not summary["is_published_benchmark"]:
        published_title = "published, other data"
    titles_by_size = {}
    cells_by_method: dict[tuple[str, int], list[str]] = defaultdict(list)
    for row in summary["results"]:
        size = row["train_per_class"]
        titles = [(f"{size} a class" if size else _metric_name(summary)) + split_note]
        cells = [percent_cell(row)]
        if with_published:
            titles.append(published_title)
            cells.append(f"{100 * row['published']:.1f}" if row["published"] else "")
        titles_by_size[size] = titles
        cells_by_method[row["name"], row["code_size"]] += cells
    header = ["method", "code size", *(title for titles in titles_by_size.values() for title in titles)]
    return header, [[name, f"{code_size:,}", *cells] for (name, code_size), cells in cells_by_method.items()]


def percent_cell(row: dict[str, Any]) -> str:
    """A result as `76.1` or, if it has repeats, as `76.1 ± 1.9`."""
    mean = f"{100 * row[row['metric']]:.1f}"
    return mean if row["deviation"] is None else f"{mean} ± {100 * row['deviation']:.1f}"


def _page(summary: Summary, picture_titles: dict[str, str]) -> str:
    data = summary["config"]["data"]
    scored = "validation" if data["validation"] else "test"
    times = [(stage, f"{seconds:.1f}") for stage, seconds in summary["seconds"].items()]
    paragraphs = [
        f"# {markdown.text(summary['title'])}",
        f"{_metric_name(summary).capitalize()} in percent on {scored} images of {summary['dataset']}, "
        f"{summary['n_classes']} classes; mean and deviation over {data['repeats']} split(s).",
        markdown.table(*results_table(summary)),
        *(f"## {markdown.text(title)}\n\n![]({file})" for file, title in picture_titles.items()),
        "## Time",
        f"{markdown.text(summary['hardware'])}. Work that an earlier run finished is not counted.",
        markdown.table(["stage", "seconds"], times),
    ]
    if summary["skipped"]:
        paragraphs.append("## Skipped images")
        paragraphs.append("\n".join(f"- {markdown.text(fault)}" for fault in summary["skipped"]))
    return "\n\n".join(paragraphs) + "\n"


def _metric_name(summary: Summary) -> str:
    return summary["results"][0]["metric"].replace("_", " ")


def _percentages(row: dict[str, Any]) -> tuple[float, float]:
    """A result's mean, and half its interval."""
    return 100 * row[row["metric"]], 100 * (row["interval"] or 0)


def _draw_results(path: Path, summary: Summary) -> None:
    """Curves over the config's `x_axis` or, if that has one value, a dot for each method."""
    axis = summary["config"]["x_axis"]
    label = f"{_metric_name(summary)}, %"
    if summary["config"]["data"]["repeats"] > 1:
        label += ", with 95% intervals"
    rows = summary["results"]
    title = summary["title"]
    if len({(row[axis], row["train_per_class"]) for row in rows}) > 1:
        are_sizes = all(type(row[axis]) is int and row[axis] > 0 for row in rows)
        plots.lines(path, _curves(summary), axis.replace("_", " "), label, title=title, sizes=are_sizes)
    else:
        plots.dots(path, {row["name"]: _percentages(row) for row in rows}, label, title)


def _curves(summary: Summary) -> dict[str, list[tuple[float, ...]]]:
    axis = summary["config"]["x_axis"]
    has_several_sizes = len(summary["config"]["data"]["train_per_class"]) > 1
    points = defaultdict(list)
    for row in summary["results"]:
        if axis == "train_per_class":
            name = row["name"]
        elif has_several_sizes:
            name = f"{row['method']}, {row['train_per_class']} a class"
        else:
            name = row["method"]
        points[name].append((row[axis], *_percentages(row)))
    return {name: list(zip(*curve, strict=True)) for name, curve in points.items()}


def _draw_confusion(path: Path, outcome: Outcome, classes: list[str], title: str) -> None:
    truth = torch.tensor(outcome.split.test.labels)
    counts = metrics.confusion(truth, winning_classes(outcome.scores.T), len(classes))
    plots.confusion_matrix(path, counts, classes, title)


def _draw_precision_recall(path: Path, outcome: Outcome, classes: list[str], title: str) -> None:
    truth = torch.tensor(outcome.split.test.labels)
    curves = {}
    for name, scores, marks in zip(classes, outcome.scores.T, truth.T, strict=True):
        counted = marks != 0
        if (marks > 0).any():
            precision, recall = metrics.precision_recall(scores[counted], marks[counted] > 0)
            curves[name] = recall.tolist(), precision.tolist()
    plots.lines(path, curves, "recall", "precision", title=title)
