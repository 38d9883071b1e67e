"""The codec and the local score, against float64 formulas, and what a re-ranked search promises."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import lasc_torch as lt
from lasc_torch.tasks.search.codec import TokenCodec, cell_means
from lasc_torch.tasks.search.matching import agreement, match_tokens
from tests.helpers import blobs, close
from tests.tasks.search.pictures import leaves, small_index

PICTURES = [leaves(seed) for seed in range(30)]
SHIFTED = [picture.crop((9, 5, 64, 60)) for picture in PICTURES[:8]]


@pytest.fixture(scope="module")
def index():
    return small_index().fit(PICTURES)


@pytest.mark.parametrize("dim", [3, 10, 200])
def test_a_token_comes_back_as_its_subspace_and_two_bits_a_coordinate(dim):
    bags = lt.Bags.from_maps(blobs(20 * 25, dim).view(20, 5, 5, dim).permute(0, 3, 1, 2))
    codec = TokenCodec.fitted(bags.values, 5, seed=0)
    tokens = codec.tokens(bags)
    packed = codec.pack(tokens)
    assert packed.shape == (20, 25 * (1 + -(-min(dim, 64) // 4)))
    y = tokens.flatten(0, 1).double()
    nearest = torch.cdist(y, codec.centers.double()).argmin(1)
    centers, bases, steps = (each.double()[nearest] for each in (codec.centers, codec.bases, codec.steps))
    levels = steps[:, :, None] * torch.tensor([-1.5, -0.5, 0.5, 1.5])
    z = torch.einsum("nd,ndp->np", y - centers, bases)
    rounded = levels.gather(2, (levels - z[:, :, None]).abs().argmin(2, keepdim=True))
    errors = codec.unpack(packed).flatten(0, 1) - F.normalize(centers + (bases @ rounded)[:, :, 0])
    # Two bits leave 12% of a Gaussian's variance.
    assert (rounded[:, :, 0] - z).square().sum() < 0.14 * z.square().sum()
    # A coordinate on a boundary may round either way.
    assert (errors.abs().amax(1) < 1e-4).float().mean() > 0.99


def test_cells_average_their_descriptors_and_an_empty_one_matches_nothing():
    values = blobs(300, 4)
    xy = torch.rand(300, 2, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 0.5])
    bags = lt.Bags(values, [0, 100, 100, 300], xy)
    means, is_filled = cell_means(bags, 2)
    assert is_filled.tolist() == [[True, True, False, False], [False] * 4, [True, True, False, False]]
    close(means[2, 1], values[100:][xy[100:, 0] >= 0.5].mean(0))
    codec = TokenCodec.fitted(values, 2, seed=0)
    close(codec.unpack(codec.pack(codec.tokens(bags))).norm(dim=2), is_filled)


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_agreement_against_a_loop(seed, side):
    generator = torch.Generator().manual_seed(seed)
    ours, noise = torch.randn(2, side**2, 6, generator=generator, dtype=torch.float64)
    theirs = F.normalize(ours.roll(1, 0) + 0.5 * noise)
    cosines = (F.normalize(ours) @ theirs.T).numpy()
    nearest = cosines.argmax(1)
    places = np.array(list(itertools.product(range(side), repeat=2)))
    moves = places[nearest] - places
    expected = sum(
        max(0, cosines[token, other])
        * ((abs(places - places[token]).max(1) <= 2) & (abs(moves - moves[token]).max(1) <= 1)).sum() ** 0.5
        for token, other in enumerate(nearest)
        if cosines[:, other].argmax() == token
    )
    close(agreement(match_tokens(F.normalize(ours)[None], theirs[None, None])), [[expected]])


@settings(max_examples=15, deadline=None)
@given(st.integers(1, 30), st.integers(1, 40))
def test_the_best_by_code_are_put_in_the_order_of_their_scores(index, k, rerank):
    by_code = index.search(SHIFTED[:3], 30, rerank=0)[1]
    scores, rows = index.search(SHIFTED[:3], k, rerank=rerank)
    all_scores, all_rows = index.search(SHIFTED[:3], 30, rerank=rerank)
    assert scores.max() <= 1
    assert (np.diff(scores) <= 0).all()
    assert (rows == all_rows[:, :k]).all()
    close(scores, all_scores[:, :k])
    assert (np.sort(all_rows[:, :rerank]) == np.sort(by_code[:, :rerank])).all()
    assert (all_rows[:, rerank:] == by_code[:, rerank:]).all()


def test_local_matches_find_what_the_code_misses(index):
    hits = [(index.search(SHIFTED, 1, rerank=each)[1][:, 0] == np.arange(8)).sum() for each in (0, 30)]
    assert hits[0] < hits[1] == 8


def test_a_score_does_not_depend_on_the_batch_the_tiles_or_autocast(index, monkeypatch):
    expected = index.search(SHIFTED, 12)
    monkeypatch.setattr("lasc_torch.tasks.search.reranking._MOST_AT_A_TIME", 5)
    monkeypatch.setattr("lasc_torch.tasks.search.reranking._MOST_QUERIES_WITH_TOKENS", 3)
    monkeypatch.setattr("lasc_torch.data.images.loading.MOST_IN_A_BATCH", 2)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_allclose(index.search(SHIFTED, 12), expected, atol=2e-3)


@pytest.mark.parametrize(("side", "n_images"), [(1, 1), (1, 5), (3, 1), (40, 2)])
def test_any_number_of_descriptors_will_do(side, n_images):
    features = lt.Backbone(torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(max(2, side))), "0", (48,))
    if side == 1:
        features = lt.DenseSIFT((16,), stride=64)
    encoder = lt.VLAD(features.out_features, 2).fit(blobs(50, features.out_features))
    index = lt.ImageIndex(features, encoder).fit(PICTURES[:n_images]).add(PICTURES[:6])
    scores, rows = index.search(PICTURES[:6], k=2)
    assert rows[:, 0].tolist() == list(range(6))
    close(scores[:, 0], np.ones(6), 1e-2)


def test_a_blank_picture_finds_itself(index):
    blank = np.zeros((64, 64), np.uint8)
    scores, rows = small_index().fit([*PICTURES[:4], blank]).search([blank, PICTURES[0]], k=5)
    assert np.isfinite(scores).all()
    assert rows[:, 0].tolist() == [4, 0]
    with pytest.raises(ValueError, match="rerank"):
        index.search(SHIFTED, rerank=-1)
