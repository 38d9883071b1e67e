"""The README's figures, each worked out from the committed results."""

import json
from pathlib import Path
from typing import Any

RESULTS = Path("benchmarks/results")


def results_file(name: str) -> Path:
    return RESULTS / f"{name}-{'cuda' if name == 'gpu' else 'cpu'}.json"


def rows_of(name: str) -> list[dict[str, Any]]:
    return json.loads(results_file(name).read_text())["rows"]


def _cell(name: str, column: str, *first_cells: str) -> float:
    """The number that a cell starts with, in the first row that starts with `first_cells`."""
    row = next(row for row in rows_of(name) if tuple(row.values())[: len(first_cells)] == first_cells)
    return float(str(row[column]).split()[0])


def headlines() -> dict[str, str]:
    """Each figure by the name that the README gives it."""
    voc = "mAP, train to val"
    peers = [row for row in rows_of("copies") if row.get("method", "").startswith("image")]
    head, ours = (_cell("bags", f"{each}, seconds", "mean") for each in ("attention head", "BagClassifier"))
    one_decimal = {
        "deep": _cell("presets", "mean", "deep"),
        "compact": _cell("presets", "mean", "compact"),
        "paper": _cell("presets", "mean", "paper"),
        "fisher": _cell("presets", "mean", "Fisher vector"),
        "probe": _cell("presets", "mean", "linear probe"),
        "fisher-on-compact": _cell("presets", "mean", "Fisher vector on compact's streams"),
        "compact-time": _cell("presets", "mean", "compact's time over paper's"),
        "voc-mixture": _cell("table1", voc, "LASC (256), the mixture"),
        "voc-fisher": _cell("table1", voc, "Fisher vector, as published"),
        "lead": _cell("lead", "over as published", "VOC, 256"),
        "lead-over-tuned": _cell("lead", "over by block and cell", "VOC, 256"),
        "sift-ms": _cell("sift", "ms", "auto"),
        "lasc-floor": _cell("encoding", "times floor", "LASC"),
        "scenes": 100 * _cell("scenes", "mean class accuracy"),
        "scenes-gb": _cell("scenes", "peak GB"),
        "layer": _cell("layer", "time over NetVLAD's", "LASC"),
        "detector": _cell("defects", "mean", "images", "quick"),
        "detector-thorough": _cell("defects", "mean", "images", "thorough"),
        "patchcore-small": _cell("defects", "mean", "images", "PatchCore, WRN-50, 1%"),
        "patchcore": _cell("defects", "mean", "images", "PatchCore, WRN-50, 10%"),
        "patchcore-time": 1 / _cell("defects", "time over WRN-50's 1%", "images", "quick"),
        "head-frozen": _cell("heads", "replace_pooling's lead", "ResNet-18", "its own pooling"),
        "head-tuned": _cell("heads_tuned", "lead", "all"),
        "places": _cell("places", "mean at 1, over VLAD's", "LASC, the default"),
    }
    whole = {
        "sift-speed": _cell("sift", "times VLFeat's speed", "auto"),
        "lasc-ms": _cell("encoding", "ms", "LASC"),
        "fisher-ms": _cell("encoding", "ms", "Fisher vector"),
        "fisher-speed": _cell("encoding", "times VLFeat's speed", "Fisher vector"),
        "bytes-ms": _cell("int8", "int8, ms", "LASC, from pixels"),
        "frame-ms": _cell("networks", "ms", "a frame", "auto"),
        "query-ms": _cell("networks", "ms", "a query", "auto"),
        "dictionary": _cell("dictionary", "seconds"),
        "scenes-fit": _cell("scenes", "fit, s"),
        "scenes-evaluate": _cell("scenes", "evaluate, s"),
        "copies": _cell("copies", "found, %", "duplicates"),
        "copies-strict": _cell("copies", "strictly: found, %", "duplicates"),
        "copies-peer": max(row["found, %"] for row in peers),
        "bags-speed": head / ours,
    }
    return (
        {name: f"{value:.1f}" for name, value in one_decimal.items()}
        | {name: f"{value:.0f}" for name, value in whole.items()}
        | {"head-step": f"{max(row['ratio'] for row in rows_of('heads_step')):.2f}"}
        | {"bytes-ratio": f"{_cell('int8', 'ratio', 'LASC, from pixels'):.2f}"}
        | {"sift-cosine": f"{_cell('sift', 'cosine', 'auto'):.5f}"}
    )
