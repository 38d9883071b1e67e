"""What `lasc reduce` leaves behind: Markdown, plots and JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from lasc_torch.experiments import markdown, plots
from lasc_torch.experiments.reduction_study import Findings
from lasc_torch.experiments.report import Table
from lasc_torch.files import write_text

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

    def draw(file: str, title: str, curves: dict[str, tuple[str, str]], measure: str) -> None:
        series = {
            name: [[row[key] for row in by_method[method]] for key in ("dimensions", column)]
            for name, (method, column) in curves.items()
        }
        plots.lines(
            out / file,
            series,
            "dimensions",
            "accuracy or F1" if file[:-4] in by_method else title,
            baseline[measure],
        )
        pictures[file] = title

    for measure, title in (("accuracy", "Accuracy"), ("macro_f1", "Macro F1")) if results else ():
        draw(f"{measure}.png", title, {method: (method, measure) for method in by_method}, measure)
    for method in list(by_method):
        draw(
            f"{method}.png",
            method,
            {"accuracy": (method, "accuracy"), "macro F1": (method, "macro_f1")},
            "accuracy",
        )
    if findings.histories:
        series = {name: (range(len(h)), h[:, 0].tolist()) for name, h in findings.histories.items()}
        plots.lines(
            out / "generations.png",
            series,
            "generation",
            "best validation accuracy",
            baseline["accuracy"],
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
