import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lasc_torch.backends.registry import BACKENDS, ROUNDINGS, Job, backend_for, choose
from lasc_torch.backends.torch import pool_residuals as in_torch
from lasc_torch.backends.triton import launch, probe, self_check, verdicts
from lasc_torch.backends.triton.cases import IMAGE_OPS, Case, Sizes, usual_cases
from lasc_torch.ops.pool_residuals import pool_residuals_op
from lasc_torch.reports import diagnosis
from testbed.machine_code import variant_of
from tests.helpers import python

OP = "pool_residuals"
SMALL = Sizes(n_rows=9, dim=1, n_entries=2, subspace_dim=1, k=1)


def _restart():
    """As a new process, which knows only what is on disk."""
    self_check._working.clear()
    self_check._is_right.clear()
    self_check._warned_of.clear()
    self_check.toolchain_fault.cache_clear()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, device):
    """An empty cache, and a registry in which "auto" looks to Triton on this device."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    (tmp_path / "kernels").mkdir()
    monkeypatch.setattr(BACKENDS["triton"], "device_type", device.type)
    monkeypatch.setattr(BACKENDS["cpu"], "conditions", (lambda job: "it is set aside",))
    _restart()
    yield tmp_path / "kernels/lasc_torch"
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


def _choice(device, op=OP, sizes=SMALL, precision="float32"):
    """Who would take such a call."""
    job = Job(op, device)
    arguments = usual_cases(op, sizes, precision)[0].arguments(device)
    return (
        "triton" if backend_for(job).name == "triton" and self_check.is_right_for(job, arguments) else "torch"
    )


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
    ("function", "cause", "is_remembered"),
    [
        (_raising(RuntimeError("at 3:4\nPassManager::run failed")), "PassManager::run failed", False),
        (_raising(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")), "ALLOC_FAILED", False),
        (_scaled(1.001), "disagrees with torch, by 1e-03", True),
        (_scaled(torch.nan), "disagrees with torch, by inf", True),
    ],
)
def test_a_failing_kernel_warns_once_and_torch_takes_over(function, cause, is_remembered, device, kernel):
    kernel(function)
    with pytest.warns(RuntimeWarning, match=f"{OP}.*{cause}.*lasc info --check") as caught:
        assert [_pooled_mass(device) for _ in range(3)] == [4, 4, 4]
    assert len(caught) == 1
    _restart()
    calls = kernel()
    with (
        pytest.warns(RuntimeWarning, match=cause)
        if is_remembered
        else warnings.catch_warnings(action="error")
    ):
        assert _choice(device) == ("torch" if is_remembered else "triton")
    assert bool(calls) != is_remembered


@pytest.mark.filterwarnings("ignore:.*slower torch path")
def test_a_kernel_that_brings_the_card_down_is_not_touched_again(device, kernel, monkeypatch):
    calls = kernel(_raising(RuntimeError("an illegal memory access")))
    with monkeypatch.context() as dying:
        dying.setattr(self_check, "_wait_for", lambda device: calls and _raising(RuntimeError())())
        assert _choice(device) == "torch"
    _restart()
    calls = kernel()
    assert _choice(device) == "torch"
    assert not calls


@pytest.mark.filterwarnings("ignore:.*slower torch path")
def test_a_fault_at_one_precision_or_size_bans_no_other(device, monkeypatch):
    exact = BACKENDS["torch"].entries["project"].function

    def faulty(values, *others):
        return exact(values, *others) * (2 if (others[-1], values.shape[1]) == ("tf32", 3) else 1)

    monkeypatch.setitem(vars(BACKENDS["triton"].entries["project"]), "function", faulty)
    choices = {
        (dim, each): _choice(device, "project", SMALL._replace(dim=dim), each)
        for dim in (3, 4)
        for each in ROUNDINGS
    }
    assert [key for key, choice in choices.items() if choice == "torch"] == [(3, "tf32")]


@pytest.mark.parametrize("op", BACKENDS["triton"].entries)
@pytest.mark.parametrize("sizes", [Sizes(90, 130, 37, 20, 2, 5), Sizes(3000, 7, 300, 7, 5, 1)], ids=str)
def test_a_check_launches_just_the_kernels_of_its_call(op, sizes):
    def variants(arguments):
        launches = []
        with launch.diverted(90, launches.append):
            BACKENDS["triton"].entries[op].function(*arguments)
        return set(map(variant_of, launches))

    for case in usual_cases(op, sizes, "bfloat16"):
        call = case.arguments(torch.device("cpu"))
        assert variants(Case.like(op, call).arguments(torch.device("cpu"))) == variants(call) != set()


def test_an_input_at_an_odd_address_takes_the_kernel_that_was_checked():
    addresses = []
    kernel = {(1,): lambda tensor: addresses.append((tensor.data_ptr() % 16, tensor.tolist()))}
    launch.launch(kernel, (1,), torch.arange(3.0)[1:])
    assert addresses == [(0, [1, 2])]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="only a card rounds as a card does")
@pytest.mark.parametrize("op", [op for op in BACKENDS["triton"].entries if op not in IMAGE_OPS])
@pytest.mark.parametrize(
    "sizes", [Sizes(9, 1, 3000, 1, 32), Sizes(9, 2048, 9, 128, 2)], ids=["narrow", "wide"]
)
def test_a_right_kernel_is_trusted_at_extreme_sizes(op, sizes, device):
    assert {_choice(device, op, sizes, each) for each in ("float32", "bfloat16")} == {"triton"}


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
    full = {(1,): _raising(RuntimeError("Triton Error [CUDA]: out of memory"))}
    kernel(lambda values, *_: launch.launch(full, (1,), values))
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
    choose(OP, "triton", torch.ones(1, device=device))(*usual_cases(OP, SMALL)[0].arguments(device))
    assert len(calls) == 1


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
        assert self_check.is_trusted(device)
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
    card = torch.device("cuda", 0)
    assert not self_check.is_trusted(card)
    assert not self_check.is_right_for(
        Job(OP, card), usual_cases(OP, SMALL)[0].arguments(torch.device("cpu"))
    )
    assert not calls
    assert not self_check._is_right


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
