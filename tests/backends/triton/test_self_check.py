import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lasc_torch.backends.registry import BACKENDS, Job, backend_for
from lasc_torch.backends.torch import pool_residuals as in_torch
from lasc_torch.backends.triton import probe, self_check, verdicts
from lasc_torch.ops.pool_residuals import pool_residuals_op
from lasc_torch.reports import diagnosis
from tests.helpers import python

OP = "pool_residuals"


def _restart():
    """As a new process, which knows only what is on disk."""
    self_check._trusted.clear()
    self_check._warned_of.clear()
    self_check.toolchain_fault.cache_clear()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, device):
    """An empty cache, and a registry in which "auto" looks to Triton on this device."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(BACKENDS["triton"], "device_type", device.type)
    monkeypatch.setattr(BACKENDS["cpu"], "conditions", (lambda job: "it is set aside",))
    _restart()
    yield tmp_path / "cache"
    _restart()


@pytest.fixture
def kernel(monkeypatch):
    """Puts a function in the kernel's place, and returns the list of its calls."""

    def install(function=in_torch.pool_residuals):
        calls = []

        def counted(*arguments):
            calls.append(arguments)
            return function(*arguments)

        monkeypatch.setitem(vars(BACKENDS["triton"].entries[OP]), "function", counted)
        return calls

    return install


def _raising(error):
    def fail(*arguments):
        raise error

    return fail


def _scaled(factor):
    return lambda *arguments: tuple(factor * sums for sums in in_torch.pool_residuals(*arguments))


def _choice(device, op=OP):
    return backend_for(Job(op, device)).name


def _pooled_mass(device):
    ones = torch.ones(4, 1, device=device)
    return float(
        pool_residuals_op(ones, ones.long() - 1, ones[:1], ones, ones[:, 0].long() - 1, 1, "auto")[1]
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_the_real_kernel_is_trusted_in_silence(device):
    assert _choice(device, "project") == "triton"


def test_a_verdict_is_remembered_for_the_card_and_the_versions(device, kernel, monkeypatch):
    calls = kernel()
    assert _choice(device) == "triton"
    n_calls = len(calls)
    _restart()
    assert _choice(device) == "triton"
    assert len(calls) == n_calls > 0
    _restart()
    monkeypatch.setattr("triton.__version__", "99")
    assert _choice(device) == "triton"
    assert len(calls) == 2 * n_calls


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (_raising(RuntimeError("at 3:4\nPassManager::run failed")), "PassManager::run failed"),
        (_raising(RuntimeError("Triton Error [CUDA]: invalid argument")), "invalid argument"),
        (_scaled(1.001), "disagrees with torch, by 1e-03"),
        (_scaled(torch.nan), "disagrees with torch, by inf"),
    ],
)
def test_a_failing_kernel_warns_once_and_torch_takes_over(function, cause, device, kernel):
    calls = kernel(function)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=f"{OP}.*{cause}.*lasc info --check") as caught:
            assert [_pooled_mass(device) for _ in range(3)] == [4, 4, 4]
        assert len(caught) == 1
        _restart()
        calls.clear()
    with pytest.warns(RuntimeWarning):
        assert _choice(device) == "torch"
    assert not calls


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (RuntimeError("Failed to find C compiler."), "Install a C compiler"),
        (subprocess.CalledProcessError(1, "gcc"), "Python's headers"),
        (PermissionError(13, "Permission denied"), "TRITON_CACHE_DIR"),
    ],
)
def test_a_broken_toolchain_warns_once_and_is_not_remembered(error, remedy, device, kernel, monkeypatch):
    kernel()
    with monkeypatch.context() as broken:
        broken.setattr(probe, "launch", _raising(error))
        with pytest.warns(RuntimeWarning, match=remedy) as caught:
            assert {_choice(device, op) for op in BACKENDS["triton"].entries} == {"torch"}
        assert len(caught) == 1
        facts = diagnosis.describe(device, True)
        assert facts["backend"] == "torch"
        assert facts["triton backend"].startswith("cannot run")
        assert remedy in diagnosis.check(device)[0]["check"]
    _restart()
    assert _choice(device) == "triton"


def test_a_full_disk_or_card_is_not_held_against_the_kernel(device, kernel):
    kernel(_raising(torch.OutOfMemoryError()))
    with pytest.raises(torch.OutOfMemoryError):
        _choice(device)
    kernel(_raising(OSError(28, "No space left on device")))
    with pytest.warns(RuntimeWarning, match="No space"):
        assert _choice(device) == "torch"
    _restart()
    kernel()
    assert _choice(device) == "triton"


def test_a_named_backend_is_not_checked(device, kernel):
    calls = kernel()
    assert backend_for(Job(OP, device), "triton").name == "triton"
    assert not calls


@pytest.mark.parametrize("damage", [b"", b'{"fault": "', b"\xff\xfe", b"[]", b'{"fault": 0}', b"{}"])
def test_a_damaged_verdict_is_checked_again_and_mended(damage, device, kernel, cache):
    kernel()
    _choice(device)
    (file,) = cache.rglob("*.json")
    file.write_bytes(damage)
    _restart()
    kernel(_scaled(2))
    with pytest.warns(RuntimeWarning):
        assert _choice(device) == "torch"
    assert "disagrees" in file.read_text()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["read-only", "a file"])
def test_a_cache_that_cannot_be_written_costs_one_check_a_process(kind, device, kernel, cache, monkeypatch):
    if kind == "a file":
        cache.touch()
    else:
        # A folder's mode would not stop root.
        monkeypatch.setattr("os.mkdir", lambda *args, **kwargs: _raising(OSError(30, "Read-only"))())
    calls = kernel()
    assert _choice(device) == "triton"
    calls.clear()
    assert _choice(device) == "triton"
    assert not calls


@pytest.mark.slow
def test_processes_that_share_the_cache_never_see_half_a_verdict():
    program = """
import multiprocessing, torch
from lasc_torch.backends.triton import verdicts

def write_and_read(letter):
    for _ in range(10):
        verdicts.remember(torch.device("cpu"), "shared", letter * 100_000)
        fault = verdicts.recall(torch.device("cpu"), "shared")
        assert fault == fault[0] * 100_000

with multiprocessing.get_context("fork").Pool(3) as pool:
    pool.map(write_and_read, "abc")
"""
    python("-c", program)
    assert len(verdicts.recall(torch.device("cpu"), "shared")) == 100_000


def test_threads_share_one_check_and_one_warning(device, kernel):
    kernel(_scaled(2))
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as threads:
        warnings.simplefilter("always")
        assert set(threads.map(_choice, [device] * 8)) == {"torch"}
    assert len(caught) == 1


def test_a_capture_puts_the_check_off(kernel, monkeypatch):
    calls = kernel()
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert not self_check.is_trusted(Job(OP, torch.device("cuda", 0)))
    assert not calls
    assert not self_check._trusted


def test_the_check_that_users_run_notices_a_wrong_kernel_whatever_was_remembered(device, kernel, monkeypatch):
    monkeypatch.setattr(BACKENDS["triton"], "entries", {OP: BACKENDS["triton"].entries[OP]})
    kernel()
    assert _choice(device) == "triton"
    assert diagnosis.check(device)[1] == []
    kernel(_scaled(2))
    lines, failed = diagnosis.check(device)
    assert failed == ["pooling of residuals"]
    assert lines["pooling of residuals"].startswith("WRONG")
    with pytest.warns(RuntimeWarning):
        assert _choice(device) == "torch"
