"""The paper's figures 2 and 3 on VOC 2007: the number of nearest subspaces, and their dimension."""

from collections.abc import Iterator

from benchmarks.harness import voc
from benchmarks.harness.timing import Row, Setup


def run(setup: Setup) -> Iterator[Row]:
    methods = [voc.methods_of(f"figure{number}")[0] | {"name": f"figure {number}"} for number in (2, 3)]
    yield from voc.sweeps(setup, "figures_2_3", methods)
