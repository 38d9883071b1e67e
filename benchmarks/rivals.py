"""Every encoder on one small split: `lasc run rivals` on the scenes and the objects."""

from collections.abc import Iterator

from benchmarks.comparison import accuracies
from benchmarks.timing import Row, Setup


def run(setup: Setup) -> Iterator[Row]:
    return accuracies(setup, "rivals")
