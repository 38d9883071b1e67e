"""The mixture against three Fisher vectors of the same size, on the same descriptors, in paired repeats."""

import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.harness.timing import Row, Setup
from benchmarks.peers import fisher_rivals
from lasc_torch.cli.output import say
from lasc_torch.experiments import runner
from lasc_torch.experiments.config import Config

MIXTURE = "LASC, the mixture"
_VOC = {"benchmark": "voc2007", "validation": True, "repeats": 3}
_FEW = {"train_per_class": [5], "test_per_class": 30, "reserve": 30, "repeats": 5}
# Each one's folder, protocol and dictionary size.
_CASES = {
    "VOC, 64": ("voc2007", _VOC, 64),
    "scenes, 5 a class": ("scene15", _FEW, 64),
    "scenes, 100 a class": ("scene15", {"repeats": 2}, 64),
    "textures, 5 a class": ("textures", _FEW, 64),
    "VOC, 256": ("voc2007", _VOC, 256),
}


def percentages(setup: Setup, folder: str, data: dict[str, Any], size: int) -> dict[str, list[float]]:
    """Each method's figure in each repeat."""
    methods = [{"name": MIXTURE, "size": size, "proximity": "mixture"}, *fisher_rivals.methods(size)]
    config = Config(data=data, features={"stride": 8}, method=methods)
    summary = runner.run(
        config, setup.data / folder, setup.runs / "lead" / folder, setup.device, announce=say
    )
    return {
        row["name"]: [round(100 * split[row["metric"]], 2) for split in row["splits"]]
        for row in summary["results"]
    }


def _lead(ours: list[float], theirs: list[float]) -> str:
    """The mean difference, with the least and the greatest. There are too few repeats for an interval."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.fmean(differences):+.1f} ({min(differences):+.1f} to {max(differences):+.1f})"


def run(setup: Setup) -> Iterator[Row]:
    for title, case in setup.amount(_CASES, {"VOC, 16": ("voc2007", _VOC, 16)}).items():
        figures = percentages(setup, *case)
        leads = {
            f"over {name.removeprefix('Fisher vector, ')}": _lead(figures[MIXTURE], theirs)
            for name, theirs in figures.items()
            if name != MIXTURE
        }
        yield {
            "data": title,
            "mixture": f"{statistics.fmean(figures[MIXTURE]):.1f}",
            **leads,
            "repeats": figures,
        }
