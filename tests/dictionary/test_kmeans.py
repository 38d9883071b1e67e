import sys
from unittest import mock

import pytest
import torch

import lasc_torch as lt
from lasc_torch.backends.cpu import native
from lasc_torch.dictionary import faiss_search, kmeans
from tests.helpers import blobs, close


@pytest.fixture(params=["torch", "faiss"])
def backend(request):
    if request.param == "faiss":
        pytest.importorskip("faiss")
    return request.param


def _inertia(points, centers):
    return float(
        torch.cdist(points.double(), torch.as_tensor(centers).to(points).double()).amin(1).square().sum()
    )


def test_as_good_as_faiss_on_its_own(backend, device):
    faiss, points = pytest.importorskip("faiss"), blobs(20_000, 16)
    peer = faiss.Kmeans(16, 40, niter=25, max_points_per_centroid=10**6)
    peer.train(points.numpy())
    found = lt.kmeans(points.to(device), 40, backend=backend)
    assert found.inertia == pytest.approx(_inertia(points, found.centers), rel=1e-4)
    assert found.inertia < 1.01 * _inertia(points, peer.centroids)


def test_early_steps_on_a_part_cost_under_one_percent(backend, monkeypatch):
    points = blobs(24_000, 6)
    on_all = lt.kmeans(points, 4, backend=backend)
    monkeypatch.setattr(kmeans, "_LEAST_EARLY_POINTS", 1)
    with mock.patch.object(kmeans, "_assign", wraps=kmeans._assign) as assign:
        on_parts = lt.kmeans(points, 4, backend=backend)
    sizes = [len(call.args[0]) for call in assign.call_args_list]
    assert sorted(set(sizes)) == [1024, 4096, 24_000]
    assert sizes.count(24_000) == 2
    assert on_parts.inertia < 1.01 * on_all.inertia


def test_every_point_counts(backend, capfd):
    points = torch.randn(30_000, 4)
    close(lt.kmeans(points, 1, backend=backend).centers[0], points.mean(0), 1e-5)
    lt.kmeans(points[:10], 8, seed=2**40, backend=backend)
    assert capfd.readouterr() == ("", "")


def test_no_dead_clusters_among_duplicates(backend):
    points = torch.cat([torch.zeros(50_000, 6), blobs(40, 6)])
    assert lt.kmeans(points, 30, backend=backend).labels.unique().numel() == 30
    with pytest.warns(UserWarning, match="2 of 5"):
        assert lt.kmeans(blobs(3, 6).repeat(9, 1), 5, backend=backend).inertia < 1e-4


def test_far_from_the_origin(backend):
    near, far = (lt.kmeans(blobs(3000, 8) + shift, 6, backend=backend).inertia for shift in (0, 10_000))
    assert far == pytest.approx(near, rel=0.01)


def test_faiss_on_a_gpu():
    if not (torch.cuda.is_available() and pytest.importorskip("faiss").get_num_gpus()):
        pytest.skip("needs a GPU and faiss-gpu")
    found, expected = (lt.kmeans(blobs(20_000, 16).cuda(), 40, backend=b) for b in ("faiss", "torch"))
    assert found.centers.is_cuda
    assert found.inertia == pytest.approx(expected.inertia, rel=0.01)


@pytest.mark.parametrize(("chip", "is_on_the_card"), [((6, 1), False), ((9, 0), True), ((12, 0), False)])
def test_faiss_takes_a_card_only_if_asked_and_built_for_it_and_with_little_memory(
    chip, is_on_the_card, monkeypatch
):
    faiss, card = mock.Mock(get_num_gpus=lambda: 1), torch.device("cuda", 0)
    monkeypatch.setattr(faiss_search, "_faiss", lambda: faiss)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: chip)
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    assert kmeans.faiss_obstacle(card)
    faiss_search.FaissSearch(4, card)
    assert faiss.GpuIndexFlatL2.called == is_on_the_card != faiss.IndexFlatL2.called
    assert faiss.StandardGpuResources().setTempMemory.call_args_list == [mock.call(2**27)] * is_on_the_card


def test_without_faiss(monkeypatch):
    def broken():
        raise RuntimeError("its CUDA libraries are missing")

    monkeypatch.setattr(faiss_search, "_faiss", broken)
    points = blobs(200, 4).double()
    assert torch.equal(lt.kmeans(points, 3).centers, lt.kmeans(points, 3, backend="torch").centers)
    with pytest.raises(RuntimeError, match="'faiss' cannot run"):
        lt.kmeans(points, 3, backend="faiss")


def test_faiss_is_not_loaded_into_too_little_memory(monkeypatch):
    monkeypatch.delitem(sys.modules, "faiss", raising=False)
    monkeypatch.setattr("lasc_torch.dictionary.faiss_search.free_memory", lambda device: 2**27)
    assert lt.kmeans(torch.eye(4).double(), 4).inertia < 1e-5
    assert "faiss" not in sys.modules


@pytest.mark.skipif(not native.instruction_sets(), reason="the CPU kernels are not built")
def test_in_8_bits_it_ends_as_well_and_gives_the_exact_labels():
    points = blobs(6000, 24) + 100
    exact, rounded = (lt.kmeans(points, 20, precision=each) for each in ("float32", "int8"))
    assert not torch.equal(exact.centers, rounded.centers)
    assert rounded.inertia == pytest.approx(exact.inertia, rel=0.005)
    distances = torch.cdist(points.double(), rounded.centers.double())
    assert (distances.gather(1, rounded.labels[:, None])[:, 0] <= distances.amin(1) + 1e-4).all()
    in_an_encoder = lt.VLAD(24, 20, precision="int8").fit(points).dictionary.centers
    assert torch.equal(in_an_encoder, rounded.centers)


def test_in_8_bits_no_cluster_is_left_empty_among_points_that_round_alike():
    points = torch.cat([torch.zeros(50, 4), 1 + 1e-3 * torch.randn(50, 4)])
    assert lt.kmeans(points, 6, precision="int8").labels.bincount(minlength=6).all()
