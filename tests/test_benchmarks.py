import importlib
import re

import pytest

from tests.helpers import ROOT

PUBLISHED = sorted(
    {
        name
        for page in ROOT.glob("docs/*.md")
        for name in re.findall(r"<!-- results: (\w+) -->", page.read_text())
    }
)


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_table_s_benchmark_still_loads(name):
    if name in ("search", "kernels"):
        pytest.importorskip("faiss" if name == "search" else "triton")
    assert callable(importlib.import_module(f"benchmarks.{name}").run)
