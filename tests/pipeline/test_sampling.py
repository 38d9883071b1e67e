from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lasc_torch as lt
from lasc_torch.pipeline import sampling
from lasc_torch.pipeline.bag_source import BagSource
from lasc_torch.pipeline.sampling import Need, Sample, even_quota
from tests.helpers import image_source


@given(st.lists(st.integers(0, 50), min_size=1, max_size=8), st.integers(1, 300))
def test_the_quota_is_the_least_that_fills_the_sample(lengths, size):
    wanted = min(size, sum(lengths))
    least = next(quota for quota in range(1, 52) if np.minimum(lengths, quota).sum() >= wanted)
    assert even_quota(lengths, size) == least


def _numbered_bags(lengths, device):
    """Each row holds its bag's number and its own."""
    return BagSource([[[bag, row] for row in range(length)] for bag, length in enumerate(lengths)], device)


def _drawn(source, size):
    return torch.cat([rows for [rows] in Sample.plan(source, [Need(size)], seed=0).draw()])


def test_several_needs_each_get_what_they_would_alone(device):
    source = _numbered_bags([50, 70] * 40, device)
    whole, second_column = zip(
        *Sample.plan(source, [Need(800), Need(160, channels=(1, 2))], 0).draw(), strict=True
    )
    assert torch.equal(torch.cat(whole), _drawn(source, 800))
    assert torch.equal(torch.cat(second_column), _drawn(source, 160)[:, 1:])


def test_long_bags_make_up_evenly_for_short_ones(device):
    rows = _drawn(_numbered_bags([10, 500, 900], device), 300)
    assert Counter(rows[:, 0].tolist()) == {0: 10, 1: 145, 2: 145}
    assert len(rows.unique(dim=0)) == 300
    assert 350 < rows[rows[:, 0] == 2, 1].mean() < 550, "the rows come from all over a bag"


def test_more_bags_are_read_only_if_they_are_short(device, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_SAMPLED_BAGS", 10)
    source = _numbered_bags([5] * 100, device)
    assert sum(map(len, Sample.plan(source, [Need(40)], seed=0).parts)) == 10
    assert 200 <= len(_drawn(source, 200)) <= 250


def test_sift_fills_the_sample_from_images_of_any_size_and_computes_no_more(device, monkeypatch):
    images = [torch.rand(1, side, side) for side in (8, 20, 80, 120)]
    source = image_source(images, lt.DenseSIFT((4,)), device)
    assert source.lengths() == [length for batch in source.batches() for length in batch.bags().lengths]
    monkeypatch.setattr(lt.DenseSIFT, "forward", None)
    assert len(_drawn(source, 400)) == 400


def test_rows_of_weight_zero_are_not_sampled(device):
    bags = lt.Bags(torch.arange(6.0)[:, None], [0, 6], weights=torch.tensor([1.0, 0, 1, 0, 0, 2]))
    rows = _drawn(BagSource(bags, device), 6)
    assert rows[:, 0].tolist() == [0, 2, 5]


@pytest.mark.parametrize("max_samples", [None, 50])
def test_the_encoder_gets_a_sample_of_the_size_that_it_asks_for(max_samples, device, monkeypatch):
    sizes = []
    monkeypatch.setattr(lt.BagOfWords, "fit_dictionary", lambda self, points, *_: sizes.append(len(points)))
    encoder = lt.BagOfWords(2, 2)
    sampling.fit_dictionaries(encoder, _numbered_bags([7, 333, 999], device), seed=0, max_samples=max_samples)
    assert sizes == [max_samples or encoder.default_max_samples]
