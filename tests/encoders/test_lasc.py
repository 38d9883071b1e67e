import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lasc_torch as lt
from tests import reference
from tests.helpers import PYRAMID, blobs, close, fitted, random_bags, smooth_images

PROXIMITIES = ("center", "likelihood", "residual")


@pytest.fixture(scope="module")
def lasc(device):
    return lt.LASC(11, 7, 5, pyramid=PYRAMID, lam=0.7).to(device).fit(blobs(1500, 11))


@pytest.mark.parametrize("proximity", PROXIMITIES)
@pytest.mark.parametrize("weighting", ["posterior", "ridge"])
def test_every_combination_follows_the_equations(lasc, device, proximity, weighting):
    bags = random_bags([300, 0, 1, 40], 11).to(device)
    choices = (True, False), ((1,), (2,), (1, 2)), ((1.0, 1.0), (0.5, 0.5), (1.0, 0.0))
    for whiten, orders, (power, block_norm) in itertools.product(*choices):
        settings = {"whiten": whiten, "orders": orders, "power": power, "block_norm": block_norm}
        encoder = lasc.with_settings(proximity=proximity, weighting=weighting, **settings)
        close(encoder(bags), reference.lasc_code(encoder, bags))


def test_the_counts_follow_the_orders_at_their_share(lasc, device):
    bags = random_bags([300, 40], 11).to(device)
    plain = lasc.with_settings(pyramid=((1, 1),))
    counts = []
    for bag in (bags[0], bags[1]):
        scores, winners = reference.lasc_terms(plain, bag)[2].topk(3)
        counts.append(scores.new_zeros(len(bag), 7).scatter(1, winners, scores.softmax(1)).mean(0))
    expected = [0.8 * reference.lasc_code(plain, bags), 0.6 * torch.stack(counts).sqrt()]
    close(plain.with_settings(count_share=0.36)(bags), torch.cat(expected, 1))
    with_cells = lasc.with_settings(count_share=0.5)
    assert with_cells(bags).shape[1] == with_cells.out_features == 8 * 7 * 11


def test_counts_tell_apart_classes_that_have_subspaces_to_themselves():
    labels = torch.arange(46) % 2
    bags = (
        torch.randn(46, 200, 8, generator=torch.Generator().manual_seed(0)) + 9 * labels.view(-1, 1, 1)
    ).unbind()

    def accuracy(count_share):
        encoder = lt.LASC(8, 16, 4, count_share=count_share).fit(list(bags[:6]))
        codes = encoder(list(bags))
        return lt.LinearSVM(10).fit(codes[:6], labels[:6]).score(codes[6:], labels[6:])

    assert accuracy(0) < 0.7
    assert accuracy(0.25) == 1


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(1, 6)), min_size=1, max_size=4))
def test_any_pyramid(lasc, device, pyramid):
    bags = random_bags([200, 30], 11).to(device)
    bags.xy[:4] = torch.tensor([[0, 0], [1, 1], [0.5, 0.5], [0.25, 1]])
    encoder = lasc.with_settings(pyramid=pyramid)
    close(encoder(bags), reference.lasc_code(encoder, bags))


@pytest.mark.parametrize("proximity", PROXIMITIES)
@pytest.mark.parametrize("k", [1, 3, 7])
def test_the_public_steps(lasc, device, proximity, k):
    encoder, y = lasc.with_settings(proximity=proximity, k=k), blobs(700, 11, seed=3).to(device)
    z, e, scores = reference.lasc_terms(encoder, y)
    winners, rows = encoder.search(y), torch.arange(len(y), device=device)[:, None]
    close(winners.scores, scores.topk(k).values)
    close(scores.gather(1, winners.indices), scores.topk(k).values)
    close(encoder.project(y), z[rows, winners.indices])
    close(encoder.residuals(y, torch.full_like(rows, 2)), e[:, 2:3])
    indices, codes = encoder.sparse_codes(y)
    close(codes, reference.lasc_codes(encoder, y, indices)[rows, indices])


@pytest.mark.parametrize("proximity", ["likelihood", "residual"])
def test_a_shortlist_scores_the_nearest_centres_only(lasc, device, proximity):
    y, encoder = blobs(300, 11, seed=3).to(device), lasc.with_settings(proximity=proximity, shortlist=4)
    near = torch.cdist(y.double(), lasc.dictionary.centers.double()).topk(4, largest=False).indices
    close(encoder.search(y).scores, reference.lasc_terms(encoder, y)[2].gather(1, near).topk(3).values)


@pytest.mark.slow
@pytest.mark.parametrize("p", [4, 32, 128])
def test_the_automatic_shortlist_holds_the_likelihood_s_winners(p):
    """Blank descriptors give one subspace a thousandth of the others' variance."""
    images = smooth_images(12, 90)
    images[::3, :, 40:] = 0.5
    points = lt.DenseSIFT((4, 6), 2)(images).values
    exact = lt.LASC(128, 96, p, proximity="likelihood").fit(points)
    y = points[::7]
    winners = reference.lasc_terms(exact, y)[2].topk(3)

    def recall(shortlist):
        found = exact.with_settings(shortlist=shortlist).search(y)
        is_found = (winners.indices[:, :, None] == found.indices[:, None]).any(2)
        close(found.scores[is_found.all(1)], winners.values[is_found.all(1)], 1e-3)
        return is_found[y.any(1)].float().mean()

    assert recall("auto") > 0.99 > recall(8)


def test_automatic_widths(lasc, device):
    points = blobs(1500, 11).to(device)
    nearest = torch.cdist(points.double(), lasc.dictionary.centers.double()).amin(1)
    close(lasc.sigma, nearest.square().mean().sqrt() / 4)
    close(lasc.beta, 1 / reference.lasc_terms(lasc, points)[1].amin(1).square().mean())
    given = lt.LASC(11, 7, 5, sigma=0.1, beta=1500).fit(points)
    close([given.sigma, given.beta], [0.1, 1500])


@pytest.mark.parametrize("proximity", PROXIMITIES)
def test_data_far_from_the_origin(proximity):
    encoder = lt.LASC(11, 7, 5, proximity=proximity).fit(blobs(1500, 11) + 3000)
    bags = random_bags([400], 11)
    bags.values += 3000
    close(encoder.search(bags[0]).scores, reference.lasc_terms(encoder, bags[0])[2].topk(3).values, 1e-3)
    close(encoder(bags), reference.lasc_code(encoder, bags))


def test_blank_descriptors_are_data_like_any_other():
    points = blobs(1500, 11) + 4
    points[:400] = 0
    encoder = lt.LASC(11, 7, 5, pyramid=PYRAMID, shrinkage=0).fit(points)
    centers, variances = encoder.dictionary.centers, encoder.dictionary.variances
    within = torch.cdist(points, centers).amin(1).square().mean() / 11
    close(variances[centers.norm(dim=1).argmin()] / within, [1e-3] * 5, 1e-6)
    bags = random_bags([300, 200, 5], 11)
    bags.values += 4
    bags.values[::2] = 0
    bags.values[1] = torch.tensor([1.0, -1] + [0] * 9)
    close(encoder(bags), reference.lasc_code(encoder, bags))


def test_vanishing_weights_stay_small_and_are_never_denormal():
    encoder = lt.LASC(11, 7, 5, sigma=0.2).fit(blobs(1500, 11))
    weights = encoder.search(blobs(3000, 11, seed=2)).weights
    assert (weights == 0).any()
    assert weights[weights > 0].min() >= torch.finfo(torch.float32).tiny
    pooled = torch.zeros(1, 1, 7, 2, 5)
    pooled[0, 0, 0, 0, 0], pooled[0, 0, 1, 0, 0] = 5, 1e-6
    close(encoder.normalize(pooled)[0, [0, 10]] * torch.tensor([1, 1e5]), [1, 1])


def test_ridge_weights_survive_huge_residuals(lasc, device):
    encoder = lasc.with_settings(proximity="residual", weighting="ridge", pyramid=((1, 1),))
    assert encoder([blobs(20, 11).to(device) * 1e4]).abs().max() == 0


def test_half_precision_input_is_summed_in_float32():
    encoder, bag = fitted("lasc"), blobs(1, 8, dtype=torch.float16)
    pooled = encoder.pool([bag.expand(100_000, 8)])
    assert pooled.dtype == torch.float32
    close(pooled / 100_000, encoder.pool([bag.float()]), 2e-3)


def test_a_dictionary_overfits_few_points_and_shrinkage_curbs_that():
    train, fresh = blobs(150, 30), blobs(2000, 30, seed=5)

    def surprise(shrinkage):
        encoder = lt.LASC(30, 6, 28, k=1, shrinkage=shrinkage).fit(train)
        variances = encoder.dictionary.variances[encoder.search(fresh).indices]
        return abs(math.log((encoder.project(fresh).square() / variances).mean()))

    assert surprise(0) > 3
    assert surprise(8) < 1.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 5}, "k=5 is more than n_subspaces=4"),
        ({"subspace_dim": 9}, "subspace_dim=9 is more than in_features=8"),
        ({"subspace_dim": 8, "proximity": "residual"}, "subspace_dim < in_features"),
        ({"proximity": "centre"}, "must be one of 'center'"),
        ({"subspace_dim": 1, "proximity": "mixture"}, "subspace_dim, for the mixture"),
        ({"shortlist": "all"}, "shortlist"),
        ({"sigma": -1}, "positive"),
        ({"pyramid": (2, 2)}, "pairs"),
        ({"n_subspaces": 2**18, "pyramid": ((32, 32),)}, "the limit is"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        lt.LASC(**{"in_features": 8, "n_subspaces": 4, "subspace_dim": 2} | settings)
