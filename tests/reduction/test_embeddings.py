import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn import manifold
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import lasc_torch as lt
from lasc_torch.reduction import mds, smacof
from lasc_torch.reduction.attraction import Attraction
from lasc_torch.reduction.neighbors import affinities
from lasc_torch.reduction.repulsion import Repulsion
from tests.helpers import close

DIGITS, LABELS = load_digits(return_X_y=True)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("spread", [1e-3, 12])
def test_repulsion_against_the_plain_sum(dim, spread):
    points = torch.randn(1500, dim) * spread
    offsets = points[:, None].double() - points
    w = 1 / (1 + offsets.square().sum(2, keepdim=True))
    push = Repulsion()(points)(points)
    for ours, expected in ((push[:, :-1], (w * w * offsets).sum(1)), (push[:, -1:], w.sum(1))):
        assert (ours - expected).norm() < 0.05 * expected.norm()


def test_attraction_against_the_plain_sum():
    points, graph = torch.randn(90, 2), torch.rand(90, 90) * (torch.rand(90, 90) < torch.rand(90, 1))
    offsets = points[:, None] - points
    expected = (graph[:, :, None] * offsets / (1 + offsets.square().sum(2, keepdim=True))).sum(1)
    attraction = Attraction(*graph.nonzero().T, graph[graph > 0], 90)
    close(attraction(points, points), expected)
    close(attraction.masses(), graph.sum(1, keepdim=True))


def test_affinities_have_the_perplexity():
    shares = affinities(torch.rand(50, 90).sort().values * 1e4 + 1e5, 30)
    close((-torch.xlogy(shares, shares).sum(1)).exp(), [30] * 50, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "n", "least"), [(1, 1100, 0.97), (2, 1100, 0.99), (3, 500, 0.99)])
def test_tsne_keeps_neighbours_and_places_new_rows(dim, n, least):
    order = np.random.default_rng(0).permutation(len(DIGITS))
    x, y = DIGITS[order].astype(np.float32), LABELS[order]
    tsne = lt.TSNE(dim, max_iter=450).fit(x[:n])
    assert manifold.trustworthiness(x[:n], tsne.embedding_) > least
    assert KNeighborsClassifier().fit(tsne.embedding_, y[:n]).score(tsne.transform(x[-300:]), y[-300:]) > 0.93


@pytest.mark.parametrize("cache", [0, 10**9])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_smacof_takes_scikit_learn_s_steps(cache, monkeypatch):
    monkeypatch.setattr(smacof, "_CACHE_BYTES", cache)
    x, start = DIGITS[:900], lt.PCA(2).fit_transform(DIGITS[:900])
    expected, stress = manifold.smacof(cdist(x, x), init=start, n_init=1, max_iter=15, eps=0)
    ours = lt.MDS(max_iter=15, eps=0).fit(x.astype(np.float32))
    close(ours.embedding_, expected, 2e-2)
    assert ours.stress_ == pytest.approx(stress, rel=1e-4)


@pytest.mark.parametrize("method", ["classical", "smacof"])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("direct", [False, True])
def test_flat_data_keeps_its_distances_for_new_rows_too(method, given, direct, monkeypatch):
    monkeypatch.setattr(mds, "_MOST_DIRECT", 10**4 * direct)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 3)) @ rng.normal(size=(3, 9)) + 50
    table = cdist(x, x[:100]) if given else x
    model = lt.MDS(3, method=method, metric="precomputed" if given else "euclidean").fit(table[:100])
    close(pdist(np.vstack([model.embedding_, model.transform(table[100:])])), pdist(x), 1e-10)
