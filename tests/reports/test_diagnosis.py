import pytest
import torch

from lasc_torch.backends.registry import BACKENDS, Job
from lasc_torch.reports import diagnosis

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _as_on_a_users_machine(monkeypatch):
    monkeypatch.setattr(BACKENDS["triton"], "conditions", (lambda job: "it has no card",))


def test_each_backend_is_described_in_its_own_words():
    facts = diagnosis.describe(CPU, True)
    assert facts["triton backend"] == "cannot run: it has no card"
    assert facts["backend"] == ("torch" if facts["cpu backend"].startswith("cannot run") else "cpu")


def test_the_compiled_kernels_pass_the_check():
    if BACKENDS["cpu"].obstacle(Job("project", CPU)):
        pytest.skip("the compiled kernels are not built")
    lines, failed = diagnosis.check(CPU)
    assert not failed, lines
    assert lines["pooling"].startswith("ok, off by")


def test_the_check_covers_every_op():
    assert set(diagnosis._CHECKS.values()) == set(BACKENDS["triton"].entries)
