import os

import pytest
import torch

import lasc_torch as lt
from lasc_torch.backends import cpu
from lasc_torch.backends.cpu import native
from lasc_torch.backends.registry import Job, backend_for
from tests.helpers import python

JOB = Job("dense_sift", torch.device("cpu"))
built = pytest.mark.skipif(not native.instruction_sets(), reason="the CPU kernels are not built")


@built
def test_auto_takes_the_kernels_for_float32_alone():
    assert backend_for(JOB).name == "cpu"
    assert backend_for(Job("project", JOB.device, torch.float64)).name == "torch"


@pytest.mark.slow
@built
def test_torch_s_switch_lowers_the_instruction_set():
    code = "from lasc_torch.backends import cpu; print(cpu.describe())"
    assert "baseline" in python("-c", code, env=os.environ | {"ATEN_CPU_CAPABILITY": "default"})


def test_without_a_build_auto_takes_torch_and_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(native, "instruction_sets", tuple)
    assert backend_for(JOB).name == "torch"
    assert "no C++ compiler" in cpu.describe()
    assert "times as long" in cpu.BACKEND.obstacle(JOB)
    with pytest.raises(lt.BackendError, match="install GCC or Clang"):
        lt.DenseSIFT(backend="cpu")(torch.rand(1, 1, 20, 20))
