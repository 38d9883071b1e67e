"""The presets that table 1 lacks, on VOC 2007. Delete `runs/presets_voc*` to time them again."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import voc
from benchmarks.harness.timing import Row, Setup, timed
from lasc_torch.experiments import report


def run(setup: Setup) -> Iterator[Row]:
    for preset in setup.amount(("compact", "deep"), ("compact",)):
        methods = [{"name": preset, "preset": preset}]
        summary, seconds = timed(partial(voc.measured, setup, f"presets_voc-{preset}", methods))
        [result] = summary["results"]
        yield {
            "preset": preset,
            "code size": f"{result['code_size']:,}",
            "mAP, train to val": report.percent_cell(result),
            "seconds": seconds,
        }
