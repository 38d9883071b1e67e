"""What the compiled kernels promise beyond the conformance suite. CI also runs these under the sanitizers."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lasc_torch as lt
from lasc_torch.backends.cpu import native
from lasc_torch.ops.dense_color import dense_color, dense_color_op
from lasc_torch.ops.dense_sift import dense_sift, dense_sift_op
from lasc_torch.ops.pool_moments import pool_moments_op
from lasc_torch.ops.pool_sift_moments import pool_sift_moments
from lasc_torch.ops.project import project_op
from lasc_torch.ops.pyramid import Pyramid
from lasc_torch.ops.search_centers import search_centers
from testbed import builds
from testbed.pooling import pool_images
from testbed.threads import threads
from tests.helpers import PYRAMID, blobs, close, fitted, random_bags
from tests.ops import conformance, problems
from tests.ops.problems import N_SEGMENTS, Problem, Sizes


@pytest.fixture(scope="module", autouse=True, params=builds.BUILDS)
def _each_build(request):
    with builds.running(request.param):
        yield


@st.composite
def _sizes(draw):
    dim = draw(st.integers(1, 70))
    m = draw(st.integers(1, 40))
    return Sizes(
        draw(st.integers(0, 500)), dim, m, draw(st.integers(1, dim)), draw(st.integers(1, min(m, 9)))
    )


@settings(max_examples=20)
@given(_sizes(), st.sampled_from([0, 1000]))
def test_any_sizes_near_the_origin_and_far_from_it(sizes, offset):
    problem = Problem(sizes, offset=offset)
    for check in conformance.OF_DESCRIPTORS.values():
        check(problem, "cpu")


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 3]), st.integers(1, 45), st.integers(1, 45)), min_size=1, max_size=3
    ),
    st.lists(st.integers(1, 12), min_size=1, max_size=2),
    st.integers(3, 9),
)
def test_any_images(shapes, bin_sizes, stride):
    for check in conformance.OF_IMAGES.values():
        check(problems.images(shapes, torch.uint8), bin_sizes, stride, "cpu", "cpu")


@pytest.fixture(scope="module")
def photos_and_lasc():
    """Enough pixels for several groups of maps, and enough descriptors for several blocks."""
    photos = problems.images([(3, 420, 400), (1, 380, 410), (1, 9, 9), (1, 90, 70)], torch.uint8)
    sift = lt.DenseSIFT((4, 6), 2)
    points = sift(photos[3:]).values
    return photos, sift, lt.LASC(128, 6, 5, pyramid=PYRAMID).fit(points, kmeans="torch")


def test_the_short_cut_from_pixels_gives_the_sums_of_the_long_way(photos_and_lasc, monkeypatch):
    photos, sift, lasc = photos_and_lasc
    bags = sift(photos)
    expected = lasc.with_settings(backend="torch").double().pool(bags)
    monkeypatch.setattr(lt.DenseSIFT, "forward", None)
    found = pool_images(sift, lasc, photos)
    close(found / expected.abs().max(), expected / expected.abs().max(), 1e-4)


def _sift_moments(images, centers, bases, position):
    search = {"scale": torch.tensor(9.0), "k": 3, "pyramid": Pyramid(((1, 1),))}
    return pool_sift_moments(images, [4], 2, centers, bases, root=True, position=position, **search)


def test_blank_descriptors_with_positions_are_pooled_as_the_long_way_does():
    """There are several blocks, so blank descriptors land on rows that others have filled."""
    images = [*problems.images([(1, 400, 380)], torch.uint8), torch.zeros(1, 60, 50, dtype=torch.uint8)]
    centers = torch.randn(6, 130) / 20
    bases = torch.linalg.qr(torch.randn(6, 130, 48)).Q
    bags = lt.DenseSIFT((4,), 2)(images)
    values = torch.cat([bags.values, 0.5 * (bags.xy - 0.5)], 1)
    nearest = search_centers(values, centers, 3, torch.tensor(9.0))
    segments = torch.arange(2).repeat_interleave(torch.tensor(bags.lengths))
    pairs = (values, nearest.indices, centers, bases, nearest.scores.softmax(1))
    expected = pool_moments_op(*pairs, segments, 2, "cpu", "float32")
    for found_sums, sums in zip(_sift_moments(images, centers, bases, 0.5), expected, strict=True):
        largest = sums.abs().amax((1, 2), keepdim=True)
        close(found_sums / largest, sums / largest, 2e-5)


@pytest.mark.parametrize(
    ("dim", "position", "message"),
    [(128, 0.5, "have 130 dimensions"), (130, 0, "have 128 dimensions"), (130, torch.nan, "must be finite")],
)
def test_a_position_must_suit_the_dictionary(dim, position, message):
    with pytest.raises(ValueError, match=message):
        _sift_moments([torch.rand(1, 20, 20)], torch.rand(4, dim), torch.rand(4, dim, 2), position)


@pytest.mark.parametrize(("p", "k", "shortlist"), [(3, 1, 1), (11, 3, 7), (40, 2, 9)])
def test_the_mixture_s_short_cut_pools_as_the_long_way_does(p, k, shortlist):
    images = [
        *problems.images([(1, 90, 80), (3, 5, 5)], torch.uint8),
        torch.zeros(1, 30, 50, dtype=torch.uint8),
    ]
    sift = lt.DenseSIFT((4,), 2)
    bags = sift(images)
    encoder = lt.LASC(128, 9, p, k, proximity="mixture", shortlist=shortlist, pyramid=((4, 4),)).fit(bags)
    close(pool_images(sift, encoder, images), encoder.pool(bags), 2e-2)


def _everything(photos, sift, lasc):
    tokens = blobs(6000, 20).view(2, -1, 20).requires_grad_()
    results = [sift(photos[1:]).values, pool_images(sift, lasc, photos[1:]), *dense_color(photos, 6)]
    with threads(1):
        mixture = lt.LASC(128, 9, 11, proximity="mixture", pyramid=PYRAMID).fit(results[0][::20])
    results.append(pool_images(sift, mixture, photos[1:]))
    for name in ("lasc", "likelihood", "residual", "fisher", "vlad"):
        with threads(1):
            encoder = fitted(name, 20, trainable=name == "lasc")
        results.append(encoder.pool(tokens.detach()).detach())
        if name == "lasc":
            results += torch.autograd.grad(encoder.pool(tokens).sum(), [tokens, *encoder.parameters()])
    return results


def test_the_same_bits_at_any_thread_count(photos_and_lasc):
    with threads(1):
        expected = _everything(*photos_and_lasc)
    with threads(3):
        found = _everything(*photos_and_lasc)
    assert [torch.equal(*pair) for pair in zip(found, expected, strict=True)] == [True] * len(expected)


def test_concurrent_calls():
    encoder = fitted("lasc", pyramid=PYRAMID)
    batches = [random_bags([3000, 500], 8, seed) for seed in range(8)]
    with threads(2), ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(encoder.pool, batches), map(encoder.pool, batches)))


def _describe_and_compare(image, expected):
    # NumPy compares, as torch's own threads do not survive a fork.
    assert (dense_sift([image], [4, 6], 4, root=True)[0].numpy() == expected).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_use_threads_after_its_parent_has():
    image = problems.images([(1, 150, 150)])[0]
    with threads(2):
        expected = dense_sift([image], [4, 6], 4, root=True)[0].numpy()
        child = multiprocessing.get_context("fork").Process(
            target=_describe_and_compare, args=(image, expected)
        )
        child.start()
        child.join(60)
        child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["lasc", "likelihood", "residual", "fisher", "vlad", "bag_of_words"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_bad_number_stays_in_its_own_bag(name, poison):
    encoder = fitted(name)
    bags = random_bags([30, 5, 40], 8)
    expected = encoder(bags)
    bags.values[32, 3] = poison
    codes = encoder(bags)
    close(codes[[0, 2]], expected[[0, 2]], 1e-6)
    assert codes[1].isnan().all()


def test_ties_and_bad_rows_give_distinct_winners():
    values = torch.tensor([0, torch.nan, torch.inf, -torch.inf])[:, None].repeat(1, 4)
    for centers in (torch.ones(70, 4), torch.randn(70, 4)):
        indices = search_centers(values, centers, 5, backend="cpu").indices
        assert all(len(set(row)) == 5 and max(row) < 70 for row in indices.tolist())


def test_denormal_numbers_are_left_as_they_were():
    fitted("lasc")(random_bags([900], 8))
    assert torch.tensor(1e-40) * 0.5 > 0


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("indices", lambda indices: indices + 1, "indices must lie from 0 to 2"),
        ("indices", lambda indices: indices - 1, "indices must lie"),
        ("indices", lambda indices: indices[1:], "shape of the indices"),
        ("segments", lambda segments: segments + N_SEGMENTS, "segments must lie"),
        ("weights", lambda weights: weights[:, :1], "shape of the weights"),
        ("values", lambda values: values[:, 1:], "shape of the values"),
        ("bases", lambda bases: bases[:, 1:], "shape of the bases"),
        ("centers", lambda centers: centers[:0], "dictionary is empty"),
    ],
)
def test_shapes_and_indices_are_checked_at_the_door(name, change, message):
    problem = Problem(Sizes(40, 6, 3, 2, 2))
    problem.given[name] = change(problem.given[name])
    with pytest.raises(ValueError, match=message):
        pool_moments_op(
            *problem("values indices centers bases weights segments"), N_SEGMENTS, "cpu", "float32"
        )


def test_other_bad_arguments_are_refused():
    values, indices, centers, bases = Problem(Sizes(40, 6, 3, 2, 2))("values indices centers bases")
    with pytest.raises(ValueError, match="k must lie"):
        search_centers(values, centers, 4, backend="cpu")
    with pytest.raises(TypeError):
        project_op(values, indices, centers.double(), bases, "cpu", "float32")
    with pytest.raises(TypeError):
        native.run("project", values, indices, centers, bases, torch.empty(40, 2, 2).double())
    for sizes, chosen, message in (
        ([1, 20, 21], None, "do not add up"),
        ([2, 20, 10], None, "1 or 3 channels"),
        ([1, 20, 20], torch.tensor([4]), "must lie from 0 to 3"),
        ([1, 20, 20], torch.tensor([2, 1]), "must rise"),
    ):
        with pytest.raises(ValueError, match=message):
            dense_sift_op(torch.rand(400), sizes, [4], 4, True, chosen, "cpu")
        with pytest.raises(ValueError, match=message):
            dense_color_op(torch.rand(400), sizes, 4, chosen, "cpu")
