"""The presets that table 1 lacks, on VOC 2007."""

from collections.abc import Iterator

from benchmarks import voc
from benchmarks.timing import Row, Setup
from lasc_torch.experiments import report


def run(setup: Setup) -> Iterator[Row]:
    methods = [{"name": preset, "preset": preset} for preset in ("compact", "deep")]
    summary = voc.measured(setup, "presets_voc", methods)
    for result in summary["results"]:
        yield {
            "preset": result["name"],
            "code size": f"{result['code_size']:,}",
            "mAP, train to val": report.percent_cell(result),
            "seconds": summary["seconds"].get(f"preset {result['name']}", "not timed again"),
        }
