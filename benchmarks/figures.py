"""The paper's figures 2 to 6 on a few real images, with small dictionaries. Plots go to `runs/figures`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, Setup
from lasc_torch.experiments import runner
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


def run(setup: Setup) -> Iterator[Row]:
    for figure in range(2, 7):
        config, scores = _small(name := f"figure{figure}"), defaultdict(list)
        for data in ("scene15", "caltech256"):
            summary = runner.run(config, setup.data / data, Path("runs/figures", data, name), setup.device)
            for row in summary["results"]:
                scores[row["method"], data].append(f"{100 * row['mean_class_accuracy']:.1f}")
        for method in config.method:
            swept = "".join(f"{key} = {', '.join(map(str, v))}" for key, v in method.sweep.items())
            yield {"figure": figure, "method": method.name, "at": swept} | {
                data: ", ".join(values) for (title, data), values in scores.items() if title == method.name
            }
