"""LASC against the Fisher vector at equal code sizes: `lasc run comparison` on the scenes and the objects."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.timing import Row, Setup
from lasc_torch.experiments import report, runner
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.toml_files import read_config

DATA_SETS = {"scenes": "scene15", "objects": "caltech256"}


def accuracies(setup: Setup, config_name: str, overrides: Sequence[str] = ()) -> Iterator[Row]:
    """A row for each method of a shipped config, with its mean class accuracy on each data set."""
    config = read_config(Path(config_name), Config, overrides)
    rows = defaultdict(dict)
    for title, folder in DATA_SETS.items():
        with tempfile.TemporaryDirectory() as out:
            summary = runner.run(config, setup.data / folder, Path(out), setup.device)
        for result in summary["results"]:
            row = rows[result["name"]]
            row["method"] = result["name"]
            row["code size"] = f"{result['code_size']:,}"
            row[title] = report.percent_cell(result)
    yield from rows.values()


def run(setup: Setup) -> Iterator[Row]:
    return accuracies(setup, "comparison")
