"""The paper's figures 2 to 6 on a few real images, with small dictionaries. Plots go to `runs/figures`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, Setup
from lasc_torch.experiments import report, runner
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.toml_files import read_config

SUBSET = (
    "max_samples = 50_000",
    "features.stride = 12",
    "data = {train_per_class = [10], test_per_class = 15, reserve = 50}",
)


def _small(name: str) -> Config:
    """The first three dictionary sizes of a sweep over them, and otherwise 64."""
    config = read_config(Path(name), Config, SUBSET).model_dump()
    for method in config["method"]:
        if "size" in method["sweep"]:
            del method["sweep"]["size"][3:]
        else:
            method["size"] = 64
    return Config.model_validate(config)


def _accuracies(setup: Setup, name: str, config: Config, data: str) -> dict[str, str]:
    """For each method, its percentages along its sweep."""
    summary = runner.run(config, setup.data / data, Path("runs/figures", data, name), setup.device)
    cells = defaultdict(list)
    for result in summary["results"]:
        cells[result["method"]].append(report.percent_cell(result))
    return {method: ", ".join(percentages) for method, percentages in cells.items()}


def run(setup: Setup) -> Iterator[Row]:
    for figure in range(2, 7):
        name = f"figure{figure}"
        config = _small(name)
        accuracies = {data: _accuracies(setup, name, config, data) for data in ("scene15", "caltech256")}
        for method in config.method:
            swept = "".join(f"{key} = {', '.join(map(str, values))}" for key, values in method.sweep.items())
            cells = {data: by_method[method.name] for data, by_method in accuracies.items()}
            yield {"figure": figure, "method": method.name, "at": swept, **cells}
