"""What `lasc reduce` leaves behind: Markdown, plots and JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from lasc_torch._support.files import write_text
from lasc_torch.experiments.reduction_study import Findings, Result
from lasc_torch.experiments.report import Table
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
    rows = [[format(row[key], spec) for key, (_, spec) in _COLUMNS.items()] for row in summary["results"]]
    return header, rows


def write(out: Path, findings: Findings) -> None:
    """Write `report.md`, its plots and `results.json` into the folder `out`."""
    summary = findings.summary
    titles = _draw_sweeps(out, summary["results"]) | _draw_details(out, findings)
    grid = summary["baseline_grid"]
    parts = [
        "# Dimensionality reduction before a linear SVM",
        f"{summary['n_train']:,} training and {summary['n_test']:,} test rows "
        f"of {summary['n_classes']} classes. "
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
        plots.lines(out / f"{measure}.png", curves, "dimensions", label, baseline[measure])
        titles[f"{measure}.png"] = f"All methods: {label}"
    for method, rows in by_method.items():
        curves = {label: _curve(rows, measure) for measure, label in _MEASURES.items()}
        plots.lines(out / f"{method}.png", curves, "dimensions", "score", baseline["accuracy"])
        titles[f"{method}.png"] = method
    return titles


def _curve(rows: list[Result], measure: str) -> tuple[list[float], list[float]]:
    return [row["dimensions"] for row in rows], [row[measure] for row in rows]


def _draw_details(out: Path, findings: Findings) -> dict[str, str]:
    """Plot what single methods have to show, and return the plots' titles by file name."""
    titles = {}
    if findings.histories:
        baseline = findings.summary["results"][0]["accuracy"]
        best_fitness = {name: history[:, 0].tolist() for name, history in findings.histories.items()}
        curves = {name: (range(len(best)), best) for name, best in best_fitness.items()}
        plots.lines(out / "generations.png", curves, "generation", "best validation accuracy", baseline)
        titles["generations.png"] = "The genetic algorithm's progress"
    if findings.scatter:
        plots.scatter(out / "tsne-scatter.png", *findings.scatter)
        titles["tsne-scatter.png"] = "t-SNE of the training rows"
    return titles
