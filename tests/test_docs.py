"""The samples in the manual and in docstrings run."""

import doctest
import importlib
import re

import pytest

import lasc_torch as lt
from tests.helpers import ROOT

PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, stripes, tmp_path, monkeypatch, request):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "a1_in1k" in code:
        request.getfixturevalue("data")
        pytest.importorskip("faiss")
    for part in ("train", "test"):
        (tmp_path / part).symlink_to(stripes / part)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {})


@pytest.mark.parametrize("name", ["Bags", "DenseSIFT", "LASC"])
def test_docstring(name):
    failed, attempted = doctest.testmod(importlib.import_module(getattr(lt, name).__module__))
    assert (failed, bool(attempted)) == (0, True)


def test_every_public_name_is_in_the_reference():
    assert set(re.findall(r"::: .*\.(\w+)", (ROOT / "docs/api.md").read_text())) == set(lt.__all__)
