import pytest
import torch


@pytest.mark.slow
def test_the_batched_coreset_is_anomalib_s():
    components = pytest.importorskip("anomalib.models.components")
    from benchmarks.peers.patchcore import greedy_order

    sampler = components.KCenterGreedy(torch.randn(5000, 4, generator=torch.Generator().manual_seed(0)), 0.04)
    expected = sampler.select_coreset_idxs()
    assert greedy_order(sampler.features.double(), 200, expected[0]).tolist() == expected
