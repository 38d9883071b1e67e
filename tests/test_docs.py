"""The samples in the manual and in docstrings run, each by itself, and every public name is documented."""

import doctest
import importlib
import inspect
import re

import pytest
import torch

import lasc_torch as lt
from benchmarks import publish
from lasc_torch._support.registration import _REGISTERED
from tests.helpers import ROOT

SNIPPETS = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1)
}
MODULES_WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.glob("lasc_torch/**/*.py"))
    if ">>>" in file.read_text()
]
DOWNLOADS = re.compile(
    r"a1_in1k|dinov2|\"deep\"|Backbone\(\)|AnomalyDetector\((?!.*features)|ImageIndex\((?!.*features)"
)


def _forget_classes_of_users():
    for name, kind in list(_REGISTERED.items()):
        if not kind.__module__.startswith("lasc_torch"):
            del _REGISTERED[name]


@pytest.fixture
def _as_in_a_new_program():
    """Only the library's own classes are registered, and a snippet's do not outlast it."""
    before = dict(_REGISTERED)
    _forget_classes_of_users()
    yield
    _forget_classes_of_users()
    _REGISTERED.update(before)


@pytest.mark.slow
@pytest.mark.usefixtures("_as_in_a_new_program")
@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet(name, stripes, tmp_path, monkeypatch, request):
    if DOWNLOADS.search(SNIPPETS[name]):
        request.getfixturevalue("data")
    for part in ("train", "test"):
        (tmp_path / part).symlink_to(stripes / part)
    monkeypatch.chdir(tmp_path)
    exec(compile(SNIPPETS[name], name, "exec"), {"__name__": "snippet"})


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name), extraglobs={"torch": torch, "lt": lt})
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", lt.__all__)
def test_a_public_name_has_an_example_and_describes_its_arguments(name):
    public = getattr(lt, name)
    assert ">>>" in public.__doc__
    if isinstance(public, type) and issubclass(public, Exception):
        return
    shared = lt.Encoder.__doc__ if isinstance(public, type) and issubclass(public, lt.Encoder) else ""
    assert _undescribed(public, public.__doc__ + shared) == []
    for method, function in inspect.getmembers(public, inspect.isfunction):
        if not method.startswith(("_", "set_")) and function.__module__.startswith("lasc_torch"):
            assert _undescribed(function, inspect.getdoc(function)) == [], method


def _undescribed(function, docstring):
    parameters = inspect.signature(function).parameters.values()
    named = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [name for name in named if name != "self" and not re.search(rf"^ +{name}:", docstring, re.M)]


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"::: .*\.(\w+)", (ROOT / "docs/api.md").read_text())) == set(lt.__all__)


def test_every_table_and_headline_figure_is_the_committed_result(monkeypatch):
    monkeypatch.chdir(ROOT)
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    assert [page.name for page in pages if publish.with_results(page.read_text()) != page.read_text()] == []
