"""What the benchmarks on PASCAL VOC 2007 share. They train on its `train` list, and score on `val`.

Their reports and caches go to `runs/`, so one that was stopped resumes.
"""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

from benchmarks.harness.timing import Row, Setup
from lasc_torch.cli.output import say
from lasc_torch.experiments import report, runner
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.toml_files import read_config

Method = dict[str, Any]
"""A `[[method]]` of a config."""


def methods_of(config: str) -> list[Method]:
    """Those of a shipped config."""
    return read_config(Path(config), Config).model_dump()["method"]


def measured(setup: Setup, name: str, methods: list[Method], **keys: Any) -> report.Summary:
    """What `lasc run` gives for these methods. `keys` are the config's others."""
    if setup.quick:
        methods = list(map(_small, methods))
    data = {"benchmark": "voc2007", "validation": True}
    config = Config(title=name, data=data, method=methods, **keys)
    return runner.run(config, setup.data / "voc2007", setup.runs / name, setup.device, announce=say)


def _small(method: Method) -> Method:
    if method.get("preset"):
        return method
    sweep = {
        key: [32, 16] if key == "size" else values[:2] for key, values in method.get("sweep", {}).items()
    }
    return method | {"sweep": sweep} | ({} if "size" in sweep else {"size": 16})


def table_row(result: dict[str, Any]) -> Row:
    """One of a summary's results, beside the paper's figure."""
    published = f"{100 * result['published']:.1f}" if result["published"] else ""
    return {
        "method": result["name"],
        "mAP, train to val": report.percent_cell(result),
        "published, trainval to test": published,
    }


def sweeps(setup: Setup, name: str, methods: list[Method], **keys: Any) -> Iterator[Row]:
    """A row for each method's sweep, at a stride of 8."""
    summary = measured(setup, name, methods, features={"stride": 8}, x_axis="code_size", **keys)
    results = defaultdict(list)
    for result in summary["results"]:
        results[result["method"]].append(result)
    for method in methods:
        [key] = method["sweep"]
        its_results = sorted(results[method["name"]], key=itemgetter(key))
        values = [result[key] for result in its_results]
        yield {
            "method": method["name"],
            "at": f"{key} = {', '.join(map(str, values))}",
            "mAP, train to val": ", ".join(map(report.percent_cell, its_results)),
            "curve": {
                key: values,
                "code_size": [result["code_size"] for result in its_results],
                "mAP": [round(100 * result["mean_average_precision"], 2) for result in its_results],
            },
        }
