"""What `lasc reduce` leaves behind: Markdown, plots and JSON."""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from lasc_torch._support.files import write_text
from lasc_torch.experiments.reduction_study import Findings, Result
from lasc_torch.experiments.report import Table
from lasc_torch.learning import metrics
from lasc_torch.reports import markdown, plots

_COLUMNS = {
    "method": ("method", ""),
    "setting": ("setting", ""),
    "dimensions": ("dimensions", ","),
    "accuracy": ("accuracy", ".4f"),
    "macro_f1": ("macro F1", ".4f"),
    "C": ("C", "g"),
    "seconds": ("seconds", ".1f"),
    "svm_seconds": ("SVM seconds", ".1f"),
}
"""For each key of a result, its heading and its format."""
_MEASURES = {"accuracy": "accuracy", "macro_f1": "macro F1"}


def results_table(summary: dict[str, Any]) -> Table:
    """The headings, and a row of text for each result."""
    header = [heading for heading, _ in _COLUMNS.values()]
    return header, [[_cell(row, key) for key in _COLUMNS] for row in summary["results"]]


def _cell(row: Result, key: str) -> str:
    _, spec = _COLUMNS[key]
    interval = row["intervals"].get(key)
    return format(row[key], spec) + ("" if interval is None else f" ± {interval:{spec}}")


def write(out: Path, findings: Findings) -> None:
    """Write `report.md`, its plots and `results.json` into the folder `out`."""
    summary = findings.summary
    titles = _draw_sweeps(out, summary["results"]) | _draw_details(out, findings)
    grid = summary["baseline_grid"]
    n_repeats = summary["config"]["repeats"]
    spread = f"Figures are means over {n_repeats} splits, with their 95% intervals. " if n_repeats > 1 else ""
    if "group_column" in summary:
        spread += f"Rows with the same {markdown.text(summary['group_column'])} stay together. "
    parts = [
        "# Dimensionality reduction before a linear SVM",
        f"{summary['n_train']:,} training and {summary['n_test']:,} test rows "
        f"of {summary['n_classes']} classes. {spread}"
        f"C is chosen by cross-validation on the training rows. {markdown.text(summary['hardware'])}.",
        markdown.table(*results_table(summary)),
        "## The baseline's test accuracy at each C\n\nShown as in the paper; nothing is chosen by it.",
        markdown.table([f"{row['C']:g}" for row in grid], [[f"{row['accuracy']:.4f}" for row in grid]]),
        *(f"## {title}\n\n![]({file})" for file, title in titles.items()),
    ]
    write_text(out / "report.md", "\n\n".join(parts) + "\n")
    write_text(out / "results.json", json.dumps(summary, indent=1) + "\n")


def _draw_sweeps(out: Path, results: list[Result]) -> dict[str, str]:
    """Plot each measure against the dimensions, and return the plots' titles by file name."""
    baseline, *reduced = results
    if not reduced:
        return {}
    by_method = defaultdict(list)
    for row in sorted(reduced, key=lambda row: row["dimensions"]):
        by_method[row["method"]].append(row)

    titles = {}
    for measure, label in _MEASURES.items():
        curves = {method: _curve(rows, measure) for method, rows in by_method.items()}
        plots.lines(
            out / f"{measure}.png", curves, "dimensions", label, baseline=baseline[measure], sizes=True
        )
        titles[f"{measure}.png"] = f"All methods: {label}"
    for method, rows in by_method.items():
        curves = {label: _curve(rows, measure) for measure, label in _MEASURES.items()}
        plots.lines(
            out / f"{method}.png", curves, "dimensions", "score", baseline=baseline["accuracy"], sizes=True
        )
        titles[f"{method}.png"] = method
    return titles


def _curve(rows: list[Result], measure: str) -> list[tuple[float, ...]]:
    points = [(row["dimensions"], row[measure], row["intervals"][measure] or 0) for row in rows]
    return list(zip(*points, strict=True))


def _draw_generations(path: Path, findings: Findings) -> None:
    """The fitness is the best of many tries on the same rows, so it is kept apart from any test accuracy."""
    results = findings.summary["results"]
    tested = {row["setting"]: row["accuracy"] for row in results if row["method"] == "genetic"}
    curves = {}
    for setting, histories in findings.histories.items():
        by_generation = torch.stack(histories)[:, :, 0].T.tolist()
        curves[f"{setting}\n(test accuracy {tested[setting]:.3f})"] = (
            range(len(by_generation)),
            [statistics.fmean(repeats) for repeats in by_generation],
            [metrics.half_interval(repeats) or 0 for repeats in by_generation],
        )
    title = "Fitness flatters: it is the accuracy on the rows that select"
    plots.lines(path, curves, "generation", "best fitness so far", title=title)


def _draw_details(out: Path, findings: Findings) -> dict[str, str]:
    """Plot what single methods have to show, and return the plots' titles by file name."""
    titles = {}
    if findings.histories:
        _draw_generations(out / "generations.png", findings)
        titles["generations.png"] = "The genetic algorithm's progress"
    if findings.scatter:
        plots.scatter(out / "tsne-scatter.png", *findings.scatter)
        titles["tsne-scatter.png"] = "t-SNE of the training rows"
    return titles
