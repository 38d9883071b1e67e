import re

import pytest
import torch

import lasc_torch as lt
from lasc_torch.backends import registry
from lasc_torch.backends.registry import Backend, Job, backend_for, using
from lasc_torch.backends.torch.search_centers import search_centers as search_in_torch
from lasc_torch.ops.search_centers import search_centers
from tests.helpers import ROOT, blobs, close

CPU = torch.device("cpu")


@pytest.fixture
def partial(monkeypatch):
    """A backend that covers only the centre search, up to k = 3, and counts its calls."""
    backend = Backend("partial", "cpu")
    backend.register("search_centers", "unused", lambda job: "k is too large" if job.k > 3 else None)
    backend.calls = []
    backend.entries["search_centers"].function = lambda *given: (
        backend.calls.append(1) or search_in_torch(*given)
    )
    for name in list(registry.BACKENDS.keys() - {"torch"}):
        monkeypatch.delitem(registry.BACKENDS, name)
    monkeypatch.setitem(registry.BACKENDS, "partial", backend)
    return backend


def test_ops_that_a_backend_leaves_out_go_to_torch(partial):
    bag = blobs(300, 8)
    ours, plain = (lt.LASC(8, 5, 3, backend=name).fit(bag, kmeans="torch") for name in ("partial", "torch"))
    assert partial.calls
    close(ours([bag]), plain([bag]))
    assert backend_for(Job("project", CPU), "partial").name == "torch"


def test_auto_steps_aside_where_a_named_backend_raises(partial):
    assert backend_for(Job("search_centers", CPU, k=3)) is partial
    assert backend_for(Job("search_centers", CPU, k=4)).name == "torch"
    assert backend_for(Job("search_centers", torch.device("meta"))).name == "torch"
    with pytest.raises(lt.BackendError, match=r"partial.*k is too large"):
        backend_for(Job("search_centers", CPU, k=4), "partial")


def test_only_auto_asks_whether_a_backend_is_trusted(partial):
    partial.is_trusted = lambda job: False
    assert backend_for(Job("search_centers", CPU)).name == "torch"
    assert backend_for(Job("search_centers", CPU), "partial") is partial


def test_a_choice_holds_for_its_block_and_for_a_whole_fit(partial):
    job = Job("search_centers", CPU)
    with using("torch"), using("auto"):
        assert backend_for(job).name == "torch"
        assert backend_for(job, "partial") is partial
    assert backend_for(job) is partial
    lt.LASC(8, 5, 3, refine=1, backend="torch").fit(blobs(300, 8))
    assert not partial.calls


def test_no_op_encoder_or_dictionary_asks_where_a_tensor_lives():
    folders = ("ops", "encoders", "features", "dictionary", "reduction", "svm")
    files = [file for folder in folders for file in (ROOT / "lasc_torch" / folder).rglob("*.py")]
    assert len(files) > 40
    assert [file.name for file in files if re.search(r"\.is_(cpu|cuda)\b", file.read_text())] == []


def test_auto_gives_torch_the_calls_that_a_backend_is_not_right_for(partial):
    partial.is_right_for = lambda job, arguments: arguments[3] == 1
    points = blobs(9, 4)
    for k, backend, n_calls in ((1, "auto", 1), (2, "auto", 1), (2, "partial", 2)):
        assert search_centers(points, points, k, backend=backend).indices[:, 0].tolist() == list(range(9))
        assert len(partial.calls) == n_calls
