"""What `lasc reduce` leaves behind: Markdown, plots and JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from lasc_torch._support.files import write_text
from lasc_torch.experiments.reduction_study import Findings
from lasc_torch.experiments.report import Table
from lasc_torch.reports import markdown, plots

_HEADER = ["method", "setting", "dimensions", "accuracy", "macro F1", "C", "seconds", "SVM seconds"]


def results_table(summary: dict[str, Any]) -> Table:
    formats = {
        "method": "", "setting": "", "dimensions": ",", "accuracy": ".4f", "macro_f1": ".4f", "C": "g",
        "seconds": ".1f", "svm_seconds": ".1f",
    }  # fmt: skip
    return _HEADER, [[format(row[key], spec) for key, spec in formats.items()] for row in summary["results"]]


def write(out: Path, findings: Findings) -> None:
    summary, pictures = findings.summary, {}
    baseline, *results = summary["results"]
    by_method = defaultdict(list)
    for row in sorted(results, key=lambda row: row["dimensions"]):
        by_method[row["method"]].append(row)

    def curve(method: str, measure: str) -> list[list[float]]:
        return [[row[key] for row in by_method[method]] for key in ("dimensions", measure)]

    measures = {"accuracy": "accuracy", "macro_f1": "macro F1"}
    for measure, label in measures.items() if results else ():
        curves = {method: curve(method, measure) for method in by_method}
        plots.lines(out / f"{measure}.png", curves, "dimensions", label, baseline[measure])
        pictures[f"{measure}.png"] = f"All methods: {label}"
    for method in by_method:
        curves = {label: curve(method, measure) for measure, label in measures.items()}
        plots.lines(out / f"{method}.png", curves, "dimensions", "score", baseline["accuracy"])
        pictures[f"{method}.png"] = method
    if findings.histories:
        series = {name: (range(len(h)), h[:, 0].tolist()) for name, h in findings.histories.items()}
        plots.lines(
            out / "generations.png", series, "generation", "best validation accuracy", baseline["accuracy"]
        )
        pictures["generations.png"] = "The genetic algorithm's progress"
    if findings.scatter:
        plots.scatter(out / "tsne-scatter.png", *findings.scatter)
        pictures["tsne-scatter.png"] = "t-SNE of the training rows"
    grid = summary["baseline_grid"]
    parts = [
        "# Dimensionality reduction before a linear SVM",
        f"{summary['n_train']:,} training and {summary['n_test']:,} test rows "
        f"of {summary['n_classes']} classes. "
        f"C is chosen by cross-validation on the training rows. {markdown.text(summary['hardware'])}.",
        markdown.table(*results_table(summary)),
        "## The baseline's test accuracy at each C\n\nShown as in the paper; nothing is chosen by it.",
        markdown.table([f"{row['C']:g}" for row in grid], [[f"{row['accuracy']:.4f}" for row in grid]]),
        *(f"## {title}\n\n![]({file})" for file, title in pictures.items()),
    ]
    write_text(out / "report.md", "\n\n".join(parts) + "\n")
    write_text(out / "results.json", json.dumps(summary, indent=1) + "\n")
