import pytest

import lasc_torch as lt
from lasc_torch.backends import triton
from lasc_torch.backends.cpu import native
from lasc_torch.reports import diagnosis
from tests.cli.helpers import facts, lasc, refusal
from tests.helpers import ROOT

RELEASED = ROOT / "tests/release/0.1.0"


def test_a_classifier_is_described(model):
    found = facts("info", model)
    assert (found["class"], found["classes"]) == ("ImageClassifier", ["flat", "slanted", "upright"])
    assert (found["encoder"]["n_subspaces"], found["features"]["bin_sizes"]) == (4, [4])
    assert (found["code_size"], found["probabilities"]) == (2 * 4 * 8 * 3, True)
    assert "LASC(in_features=128, n_subspaces=4" in lasc("info", model).stdout


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.safetensors")), ids=lambda file: file.stem)
def test_every_released_file_is_described(file):
    found = facts("info", file)
    assert found["class"] in lt.__all__
    assert (found["written_by"], found["format_version"]) == ("lasc_torch 0.1.0", 1)
    assert ("cannot_load" in found) == (file.stem in ("backbone", "deep_classifier"))


def test_what_is_no_model_is_refused(model, stripes):
    assert "not a model file" in refusal("info", stripes / "test/flat/0.png")
    assert "about this machine" in refusal("info", model, "--check")


@pytest.mark.skipif(not native.instruction_sets(), reason="the compiled kernels are not built")
def test_the_kernels_are_checked(monkeypatch):
    # Triton's interpreter would take minutes, and its kernels have tests of their own.
    monkeypatch.setattr(triton.BACKEND, "conditions", (lambda job: "it is left out",))
    found = facts("info", "--check", "--device=cpu")
    assert found["pooling"].startswith("ok")
    assert found["device"].startswith("cpu (")


def test_a_wrong_kernel_fails_the_check(monkeypatch):
    monkeypatch.setattr(diagnosis, "check", lambda device: ({"pooling": "WRONG"}, ["pooling"]))
    result = lasc("info", "--check", code=1)
    assert "WRONG" in result.stdout
    assert "pooling disagreed" in result.stderr
