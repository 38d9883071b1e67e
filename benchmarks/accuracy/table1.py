"""The paper's table 1 on VOC 2007 at its own size, with what each run costs from JPEG files to mAP.

The rows of one run share its decoding and its descriptors. Delete `runs/table1*` to time them again.
"""

import re
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import voc
from benchmarks.harness.timing import Row, Setup, in_new_process, timed
from benchmarks.peers import fisher_rivals
from lasc_torch.experiments import report


def _timed_run(setup: Setup, name: str, methods: list[voc.Method]) -> tuple[report.Summary, float]:
    return timed(lambda: voc.measured(setup, name, methods))


def run(setup: Setup) -> Iterator[Row]:
    shipped = {method["name"]: method for method in voc.methods_of("table1")}
    as_published, *normalized_otherwise = fisher_rivals.methods(256)
    as_published["published"] = shipped["Fisher vector (256)"]["published"]
    runs = [
        [shipped["LASC (256), the library's defaults"], as_published, *normalized_otherwise],
        [shipped["LASC (256), the mixture"]],
    ]
    for number, methods in enumerate(runs, 1):
        name = f"table1-{number}"
        (summary, seconds), peak_bytes = in_new_process(partial(_timed_run, setup, name, methods))
        stages = ", ".join(f"{stage} {time:.0f}" for stage, time in summary["seconds"].items())
        disk = re.findall(r"up to (\S+) GB", (setup.runs / name / "run.log").read_text())[0]
        cost = {
            "seconds of the run": f"{seconds:.0f}: {stages}",
            "GB of memory; disk": f"{peak_bytes / 1e9:.1f}; {disk}",
        }
        for result in summary["results"]:
            yield voc.table_row(result) | cost
            cost = dict.fromkeys(cost, "the same run")
