"""Table 1's row of LASC as the paper prints it. It takes longer than all of `table1`, so it stands alone."""

from collections.abc import Iterator

from benchmarks.harness import voc
from benchmarks.harness.timing import Row, Setup


def run(setup: Setup) -> Iterator[Row]:
    [result] = voc.measured(setup, "table1_printed", voc.methods_of("table1")[:1])["results"]
    yield voc.table_row(result)
