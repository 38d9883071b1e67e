import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal

import lasc_torch as lt
from testbed.pooling import pool_images
from tests import reference
from tests.helpers import PYRAMID, blobs, close, random_bags, smooth_images

DIM = 25
TEMPERATURE = 1.25


@pytest.fixture(scope="module")
def mixture(device):
    return lt.LASC(DIM, 10, 12, proximity="mixture").to(device).fit(blobs(4000, DIM))


def _tensors(encoder):
    return {name: tensor.detach().double().cpu() for name, tensor in encoder.dictionary.state_dict().items()}


def _log_joints(encoder, y):
    """Of each Gaussian, written out with its whole covariance, `(N, M)`."""
    learnt = _tensors(encoder)
    rank = encoder.subspace_dim // 2
    u, v = learnt["bases"][:, :, :rank], learnt["log_variances"][:, None, :rank].exp()
    rest = learnt["log_rest_variances"].exp()[:, None, None]
    covariances = (u * (v - rest)) @ u.mT + rest * torch.eye(DIM)
    densities = MultivariateNormal(learnt["centers"], (covariances + covariances.mT) / 2, validate_args=False)
    return densities.log_prob(y.double().cpu()[:, None]) + learnt["log_priors"]


def _code(encoder, bag, n_paired):
    learnt = _tensors(encoder)
    y, xy = bag.values.double().cpu(), bag.xy.cpu()
    winners = encoder.search(bag.values).indices.cpu()
    scores = _log_joints(encoder, y) / TEMPERATURE
    w = torch.zeros_like(scores).scatter(1, winners, scores.gather(1, winners).softmax(1))[:, :, None]
    w = (w - 0.02).clamp(min=0)
    z = torch.einsum("nmd,mdp->nmp", y[:, None] - learnt["centers"], learnt["bases"])
    variances = learnt["log_variances"].exp()
    u = z / variances.sqrt()
    t = torch.einsum("nmp,mpq->nmq", u, learnt["turns"])
    first = t if encoder.whiten else z / variances.mean(1, keepdim=True).sqrt()
    squares = (t**2 - (t**2).mean(2, keepdim=True)) / math.sqrt(2)

    def normalized(sums):
        return reference.normalize(sums, encoder.power, encoder.block_norm).view(sums.shape)

    if not n_paired:
        orders = torch.stack([w * (first, squares)[order - 1] for order in encoder.orders], 2)
        return normalized(reference.pool(orders, xy, encoder.pyramid)).flatten()
    first = reference.pool((w * first)[:, :, None], xy, encoder.pyramid)
    n_cells, size, _, p = first.shape
    room = (n_cells - 1) * p
    products = [(w[:, :, 0] * u[:, :, i] * u[:, :, j]).sum(0) for i in range(n_paired) for j in range(i)]
    products = [*products[-room:], *[torch.zeros(size)] * room][:room]
    products = torch.stack(products).view(n_cells - 1, p, size, 1).permute(0, 2, 3, 1)
    squares = (w * squares).sum(0)[None, :, None]
    code = torch.cat([0.2**0.5 * normalized(squares), 0.48**0.5 * normalized(products)])
    if 1 in encoder.orders:
        code = torch.cat([0.32**0.5 * normalized(first), code], 2)
    return code.flatten() / code.norm().clamp(min=0.1)


@given(st.integers(1, 10), st.integers(0, 9), st.integers(0, 99))
def test_the_scores_are_gaussian_log_likelihoods_among_the_nearest_centres(mixture, device, k, more, seed):
    shortlist = min(10, k + more)
    y = blobs(50, DIM, seed)
    near = torch.cdist(y.double(), _tensors(mixture)["centers"]).topk(shortlist, largest=False).indices
    expected = (_log_joints(mixture, y) + DIM * math.log(2 * math.pi) / 2).gather(1, near).topk(k).values
    winners = mixture.with_settings(k=k, shortlist=shortlist).search(y.to(device))
    close(winners.scores, expected / TEMPERATURE)
    close(winners.weights, ((expected / TEMPERATURE).softmax(1) - 0.06 / k).clamp(min=0))


@pytest.mark.parametrize(
    ("pyramid", "n_paired"), [(((1, 1),), 0), (((2, 1),), 8), (((1, 1), (3, 1)), 12), (PYRAMID, 12)]
)
def test_the_code_follows_the_equations(mixture, device, pyramid, n_paired):
    bags = random_bags([300, 0, 1, 40], DIM).to(device)
    choices = (True, False), ((1,), (2,), (1, 2)), ((1.0, 1.0), (0.5, 0.5))
    for whiten, orders, (power, block_norm) in itertools.product(*choices):
        settings = {"whiten": whiten, "orders": orders, "power": power, "block_norm": block_norm}
        encoder = mixture.with_settings(pyramid=pyramid, **settings)
        codes = encoder(bags)
        assert (
            codes.shape[1]
            == encoder.out_features
            == lt.LASC(DIM, 10, 12, pyramid=pyramid, **settings).out_features
        )
        expected = [_code(encoder, bags[i : i + 1], n_paired if 2 in orders else 0) for i in range(4)]
        close(codes, torch.stack(expected), 1e-3 if power < 1 else 1e-4)


def test_counts_follow_the_same_code(mixture, device):
    bags = random_bags([300, 40], DIM).to(device)
    plain = mixture.with_settings(pyramid=PYRAMID)
    close(plain.with_settings(count_share=0.36)(bags)[:, : plain.out_features], 0.8 * plain(bags))


def test_single_codes_add_up_to_the_sums(mixture, device):
    y = blobs(60, DIM, 2).to(device)
    for encoder in (mixture, mixture.with_settings(whiten=False)):
        indices, codes = encoder.sparse_codes(y)
        sums = codes.new_zeros(10, 2, 12).index_add(0, indices.flatten(), codes.flatten(0, 1))
        close(sums, encoder.pool([y])[0, 0])


@pytest.mark.parametrize("refine", [0, 2])
def test_it_finds_gaussians_that_share_a_centre(refine):
    """k-means would cut them both in half."""
    deviations = torch.tensor([[3, 2, 0.3, 0.3, 0.1, 0.1], [0.3, 0.3, 3, 2, 0.1, 0.1]])
    which = (torch.arange(8000) % 4 == 0).long()
    points = 50 + deviations[which] * torch.randn(8000, 6, generator=torch.Generator().manual_seed(0))
    encoder = lt.LASC(6, 2, 4, k=1, proximity="mixture", refine=refine, shrinkage=0).fit(points)
    dictionary = encoder.dictionary
    order = dictionary.log_priors.argsort(descending=True)
    close(dictionary.log_priors[order].exp(), [0.75, 0.25], 0.02)
    close(dictionary.variances[:, :2] / torch.tensor([9, 4]), torch.ones(2, 2), 0.06)
    close(dictionary.log_rest_variances.exp() / 0.05, [1, 1], 0.06)
    assert (encoder.search(points).indices[:, 0] == order[which]).float().mean() > 0.95


def test_a_whole_basis_is_turned_into_the_global_axes():
    points = blobs(3000, 6)
    dictionary = lt.LASC(6, 4, 6, proximity="mixture").fit(points).dictionary
    axes = torch.linalg.eigh(points.T.cov()).eigenvectors.flip(1)
    close((axes.T @ dictionary.bases @ dictionary.turns).abs(), torch.eye(6).expand(4, 6, 6), 1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 300)])
def test_units_do_not_matter(scale, shift):
    points = blobs(3000, 8).double()
    bags = random_bags([200], 8)
    blank = lt.LASC(8, 3, 4, proximity="mixture", pyramid=((2, 1),))
    expected = blank.fit(points)(bags)
    bags.values = bags.values * scale + shift
    close(blank.fit(points * scale + shift)(bags), expected, 0.03)


def test_only_the_mixture_has_its_tensors(mixture):
    plain = mixture.with_settings(proximity="center")
    assert not plain.is_fitted
    more = {"dictionary.log_priors", "dictionary.log_rest_variances", "dictionary.turns"}
    assert mixture.state_dict().keys() - plain.state_dict().keys() == more
    with pytest.raises(ValueError, match="needs another dictionary"):
        plain.fit(blobs(500, DIM)).proximity = "mixture"


@pytest.mark.parametrize("position", [False, True])
@pytest.mark.parametrize("pyramid", [((1, 1),), PYRAMID])
def test_pixels_go_straight_to_the_same_sums(position, pyramid):
    images = smooth_images(3, 90)
    images[1, :, 40:] = 0.5
    sift = lt.DenseSIFT((4,), 2)
    features = lt.WithPosition(sift) if position else sift
    bags = features(images)
    encoder = lt.LASC(features.out_features, 11, 20, proximity="mixture", pyramid=pyramid).fit(bags)
    close(encoder.normalize(pool_images(features, encoder, images)), encoder(bags), 1e-3)


def test_in_all_poses_it_ignores_a_mirror():
    images = smooth_images(6)
    sift = lt.DenseSIFT((4,))
    encoder = lt.SymmetricLASC(128, 16, 4, proximity="mixture").fit(sift(images))
    codes = encoder(sift(images))
    close(encoder(sift(images.flip(3))), codes, 2e-3)
    assert (codes[0] - codes[1]).norm() > 0.5
