"""The 8-bit kernels on every build. CI also runs these under the sanitizers."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image

import lasc_torch as lt
from lasc_torch.ops.energies import energies
from lasc_torch.ops.pool_moments import pool_moments_op
from lasc_torch.ops.project import project
from lasc_torch.ops.search_centers import search_centers
from testbed import builds
from testbed.pooling import pool_images
from testbed.threads import threads
from tests.helpers import PYRAMID, blobs, close, fitted, random_bags
from tests.ops import problems, reference
from tests.ops.problems import N_SEGMENTS, Problem, Sizes

IN_BYTES = {"backend": "cpu", "precision": "int8"}
DIMS = (4, 7, 64, 128, 130)


@pytest.fixture(scope="module", autouse=True, params=builds.BUILDS)
def _each_build(request):
    with builds.running(request.param):
        yield


def _whole_rows(n, dim):
    """Whole numbers that span 254, so that a row's step is 1."""
    levels = torch.randint(255, (n, dim))
    levels[:, 0], levels[:, -1] = 0, 254
    return levels - torch.randint(255, (n, 1))


def _whole_columns(n, dim):
    """Whole numbers whose unit is 1: one is 127 or -127, and the others are too small to add up to more."""
    columns = torch.randint(-63, 64, (n, dim))
    quarter = -(-dim // 4)
    columns[:, ::quarter] = 0
    columns[:, 0] = 127 - 254 * torch.randint(2, (n,))
    return columns


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("p", [1, 33, 64])
def test_a_projection_is_the_integer_product(dim, p):
    values, indices = _whole_rows(101, dim), torch.randint(5, (101, 3))
    centers = torch.randint(-50, 50, (5, dim))
    centers[2] = 0
    bases = _whole_columns(5 * p, dim).view(5, p, dim).mT
    expected = ((values[:, None] - centers[indices])[..., None] * bases[indices]).sum(2)
    found = project(values.float(), indices, centers.float(), bases.float(), **IN_BYTES)
    assert torch.equal(found, expected.float())


def _extremes(dim):
    """Rows that round to the level 255 but for one 0, and slopes that round to 64 each, 128 a pair."""
    values = torch.full((50, dim), 253.75)
    values[:, 1] = -0.25
    return values, torch.tensor([[63.5], [-63.5]]).repeat(1, dim)


@pytest.mark.parametrize("dim", [*DIMS, 1024])
def test_the_largest_levels_times_the_largest_slopes_do_not_saturate(dim):
    values, slopes = _extremes(dim)
    indices = torch.zeros(50, 1, dtype=torch.int64)
    found = project(values, indices, torch.zeros(1, dim), slopes.T[None], **IN_BYTES)
    assert found[:, 0].tolist() == [[254 * 64 * (dim - 1), -254 * 64 * (dim - 1)]] * 50


def test_slopes_that_would_saturate_get_a_larger_unit():
    values, _ = _extremes(128)
    indices = torch.zeros(50, 1, dtype=torch.int64)
    found = project(values, indices, torch.zeros(1, 128), torch.full((1, 128, 1), 127.0), **IN_BYTES)
    assert (found == 2 * 254 * 64 * 127).all()


@pytest.mark.parametrize("dim", [4, 7, 64, 128])
def test_the_search_does_not_saturate_either(dim):
    values, slopes = _extremes(dim)
    centers = torch.cat([slopes, torch.zeros(1, dim)])
    scores, indices, _ = search_centers(values, centers, 3, with_log_total=True, **IN_BYTES)
    assert indices.tolist() == [[0, 2, 1]] * 50
    product, energy = 254 * 64 * (dim - 1), 64 * 64 * dim
    expected = torch.tensor([2 * product - energy, 0, -2 * product - energy]) - values[0].square().sum()
    # The row's own energy is a float, in sixteenths, and so is the only term that rounds.
    torch.testing.assert_close(scores, expected.expand(50, 3), rtol=0, atol=4)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize(("n_pairs", "k"), [(1, 3), (20, 1), (300, 3), (300, 40)])
def test_a_search_gives_the_integer_distances(dim, n_pairs, k):
    values, half = _whole_rows(101, dim), _whole_columns(n_pairs, dim)
    centers = torch.cat([half, torch.zeros(1, dim, dtype=torch.int64), -half])
    expected = -(values[:, None] - centers).square().sum(2)
    scores, indices, _ = search_centers(values.float(), centers.float(), k, with_log_total=True, **IN_BYTES)
    assert torch.equal(scores, expected.topk(k).values.float())
    assert torch.equal(scores, expected.gather(1, indices).float())

    # With no total, a centre's number takes the last 8 bits of its score less the row's own term.
    scores, indices, _ = search_centers(values.float(), centers.float(), k, **IN_BYTES)
    own = values.square().sum(1, keepdim=True)
    cut = ((expected + own).float().view(torch.int32) & ~0xFF).view(torch.float32) - own
    assert torch.equal(scores, cut.topk(k).values)
    assert torch.equal(scores, cut.gather(1, indices))
    assert (indices.sort().values.diff() > 0).all()


@st.composite
def _sizes(draw):
    dim, m = draw(st.integers(1, 70)), draw(st.integers(1, 40))
    p, k = draw(st.integers(1, dim)), draw(st.integers(1, min(m, 9)))
    return Sizes(draw(st.integers(0, 300)), dim, m, p, k)


@settings(max_examples=20)
@given(_sizes(), st.sampled_from([0, 1000]))
def test_any_numbers_stay_within_what_half_a_step_and_half_a_unit_allow(sizes, offset):
    problem = Problem(sizes, offset=offset)
    pairs = problem("values indices centers bases")
    values, indices, centers, bases = problem.in_float64("values indices centers bases")
    about_origin = values - centers[centers.norm(dim=1).argmin()]
    steps = (about_origin.amax(1).clamp(min=0) - about_origin.amin(1).clamp(max=0)) / 254
    units = 2 * bases.abs().amax(1)[indices] / 127
    of_the_row = steps[:, None, None] / 2 * (bases.abs().sum(1)[indices] + sizes.dim * units / 2)
    of_the_basis = units / 2 * (values[:, None] - centers[indices]).abs().sum(2, keepdim=True)
    z = project(*pairs, **IN_BYTES)
    errors = (z - reference.project(values, indices, centers, bases)).abs()
    assert (errors <= of_the_row + of_the_basis + 1e-4).all()

    close(energies(*pairs, residual=False, **IN_BYTES), z.square().sum(2))
    assert torch.equal(energies(*pairs, residual=True, **IN_BYTES), energies(*pairs, residual=True))
    sums = pool_moments_op(*pairs, *problem("weights segments"), N_SEGMENTS, "cpu", "int8")
    pooling = (indices, *problem.in_float64("weights segments"), N_SEGMENTS, sizes.m)
    for found, expected in zip(sums, reference._moments(z.double(), *pooling), strict=True):
        close(found, expected, 1e-3)

    exact = reference.center_scores(values, centers, 1)
    scores, winners, _ = search_centers(pairs[0], pairs[2], sizes.k, **IN_BYTES)
    best = exact.topk(sizes.k).values
    for rounded in (scores.double(), exact.gather(1, winners)):
        torch.testing.assert_close(rounded, best, atol=0.05 * sizes.dim**0.5 + 0.1, rtol=0.03)


@pytest.fixture(scope="module")
def photo():
    """Its top is flat, and so gives blank descriptors."""
    pixels = lt.load_image(load_sample_image("china.jpg")[200:360, :200]).clone()
    pixels[:, :50] = 200
    return pixels


ON_SIFT = {
    "lasc": lambda dim: lt.LASC(dim, 16, 24, pyramid=PYRAMID),
    "mixture": lambda dim: lt.LASC(dim, 16, 24, proximity="mixture", pyramid=PYRAMID),
    "fisher": lambda dim: lt.FisherVector(dim, 24, pca_dim=32, n_iter=4),
    "vlad": lambda dim: lt.VLAD(dim, 16),
}


@pytest.mark.parametrize("position", [0, 0.5])
@pytest.mark.parametrize("name", ON_SIFT)
def test_a_photo_s_code_is_near_float32_s_by_either_way(photo, name, position):
    sift = lt.DenseSIFT((4, 6))
    sift = lt.WithPosition(sift, position) if position else sift
    exact = ON_SIFT[name](sift.out_features).fit(sift([photo.flip(2), photo.flip(1)]))
    rounded = exact.with_settings(precision="int8")
    bags = sift([photo])
    # Blank descriptors that differ in position alone make very narrow Gaussians, as the manual warns.
    most = 0.4 if name == "mixture" and position else 0.1
    assert 1e-5 < (rounded(bags) - exact(bags)).norm() < most
    assert (rounded.normalize(pool_images(sift, rounded, [photo])) - rounded(bags)).norm() < 2e-3


def test_blank_descriptors_that_have_a_centre_stay_exactly_on_it(photo):
    sift = lt.DenseSIFT((4,))
    lasc = lt.LASC(128, 8, 6, k=1, precision="int8").fit(sift([photo]))
    lasc.dictionary.centers[lasc.dictionary.centers.norm(dim=1).argmin()] = 0
    assert not lasc.project(torch.zeros(3, 128)).any()
    assert not pool_images(sift, lasc, [photo[:, :40]])[..., 0, :].any()


def test_a_narrow_gaussian_takes_only_its_own_descriptors():
    """Rounding would move its logit by hundreds."""
    points = blobs(3000, 16)
    fisher = lt.FisherVector(16, 17, n_iter=3).fit(points)
    fisher.dictionary.means[5] = points[0]
    fisher.dictionary.log_variances[5] = -9
    bag = torch.cat([points[0] + 0.02 * torch.randn(200, 16), points[0] + 0.1 * torch.randn(200, 16), points])
    expected, found = (each.pool([bag]) for each in (fisher, fisher.with_settings(precision="int8")))
    assert 0 < (found - expected).norm() < 0.01 * expected.norm()


def test_the_same_bits_at_any_thread_count():
    sift = lt.DenseSIFT((4, 6), 2)
    photos = problems.images([(1, 280, 300), (1, 9, 9)], torch.uint8)
    bags = sift(photos)
    for name in ON_SIFT:
        encoder = ON_SIFT[name](128).fit(bags, max_samples=2000).with_settings(precision="int8")
        results = []
        for count in (1, 3):
            with threads(count):
                results.append(pool_images(sift, encoder, photos))
        assert torch.equal(*results)


@pytest.mark.parametrize("name", ["lasc", "mixture", "likelihood", "fisher", "vlad"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e6])
def test_a_bad_or_huge_number_stays_in_its_own_bag(name, poison):
    encoder = fitted(name, precision="int8")
    bags = random_bags([30, 5, 40], 8)
    expected = encoder(bags)
    bags.values[32, 3] = poison
    codes = encoder(bags)
    close(codes[[0, 2]], expected[[0, 2]], 1e-6)
    assert codes[1].isnan().all() == (poison != 1e6)


def test_ties_and_bad_rows_give_distinct_winners():
    values = torch.tensor([0, 1e-42, torch.nan, torch.inf, -torch.inf, 3e38])[:, None].repeat(1, 4)
    for centers in (torch.ones(70, 4), torch.randn(301, 4), torch.full((9, 4), torch.nan)):
        indices = search_centers(values, centers, 5, **IN_BYTES).indices
        assert all(len(set(row)) == 5 and max(row) < len(centers) for row in indices.tolist())


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_descriptors_scale_does_not_matter(scale):
    problem = Problem(Sizes(50, 20, 6, 4, 2), offset=0)
    values, indices, centers, bases = problem("values indices centers bases")
    expected = project(values, indices, centers, bases)
    close(project(scale * values, indices, scale * centers, bases, **IN_BYTES) / scale, expected, 0.05)
