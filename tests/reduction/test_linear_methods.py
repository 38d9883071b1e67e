import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn import decomposition, feature_selection
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.datasets import load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC

import lasc_torch as lt
from lasc_torch.reduction import pca
from lasc_torch.reduction.fitness import Fitness
from tests.helpers import close

DIGITS, LABELS = load_digits(return_X_y=True)


def _decaying(n, dim):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, 40)) * 0.8 ** np.arange(40)) @ rng.normal(size=(40, dim)) + 100


@pytest.mark.parametrize("threshold", [0, 10])
def test_variance_threshold(threshold):
    expected = feature_selection.VarianceThreshold(threshold).fit(DIGITS).get_support()
    assert (lt.VarianceThreshold(threshold).fit(DIGITS + 0.1).get_support() == expected).all()
    assert (lt.VarianceThreshold(n_features=expected.sum()).fit(DIGITS).get_support() == expected).all()


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize("shape", [(700, 60), (60, 700)])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_by_every_route(solver, shape, whiten, monkeypatch):
    monkeypatch.setattr("lasc_torch.ops.scatter._TILE_FLOATS", 9000)
    x = _decaying(*shape)
    ours = lt.PCA(5, whiten=whiten, svd_solver=solver).fit(x.astype(np.float32))
    peer = decomposition.PCA(5, whiten=whiten, svd_solver="full").fit(x)
    close(ours.transform(x), peer.transform(x), 1e-3)
    close(ours.explained_variance_ratio_, peer.explained_variance_ratio_)
    close(ours.inverse_transform(ours.transform(x)), peer.inverse_transform(peer.transform(x)))


def test_pca_by_share_and_beyond_the_rank():
    assert lt.PCA(0.9).fit(DIGITS).n_components_ == decomposition.PCA(0.9).fit(DIGITS).n_components_
    full = lt.PCA(whiten=True).fit(x := np.tile(DIGITS[:10], (2, 1)))
    close(full.components_ @ full.components_.T, np.eye(20))
    assert np.abs(full.transform(x)[:, 9:]).max() < 1e-3


@pytest.mark.parametrize("exact_up_to", [4096, 10])
def test_partial_fit(exact_up_to, monkeypatch):
    monkeypatch.setattr(pca, "_MOST_DIRECT_SIDE", exact_up_to)
    x, ours = _decaying(300, 60), lt.PCA(5)
    for batch in np.array_split(x[x[:, 0].argsort()], 7):
        ours.partial_fit(batch)
    peer = decomposition.PCA(5, svd_solver="full").fit(x)
    close(ours.transform(x), peer.transform(x), 1e-3)
    close(ours.explained_variance_ratio_, peer.explained_variance_ratio_)


@pytest.mark.parametrize("shrinkage", [None, 0.3])
@pytest.mark.parametrize("wide", [False, True])
def test_lda_finds_scikit_learn_s_directions(shrinkage, wide):
    x, y = (DIGITS[:40], LABELS[:40]) if wide else load_wine(return_X_y=True)
    shrinkage = shrinkage or (0.01 if wide else None)
    ours = lt.LDA(2, shrinkage=shrinkage).fit(x, y)
    peer = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage).fit(x, y)
    # scikit-learn shrinks the total scatter too, which its between-class scatter then feels.
    within = peer.covariance_
    between = np.cov(peer.means_.T, aweights=peer.priors_, bias=True)
    values, vectors = np.linalg.eig(np.linalg.solve(within, between))
    expected = vectors.real[:, values.real.argsort()[-2:]] if shrinkage else peer.scalings_[:, :2]
    assert subspace_angles(ours.scalings_, expected).max() < 1e-4
    close(ours.scalings_.T @ within @ ours.scalings_, np.eye(2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(200, 6), (30, 700), (900, 600)])
def test_lda_keeps_a_direction_with_no_scatter_within_classes(shape, dtype):
    x, y = np.random.default_rng(0).normal(size=shape).astype(dtype), np.arange(shape[0]) % 2
    x[:, 0], x[:, 1], x[:, 2] = y, 7, x[:, 3]
    projected = lt.LDA().fit_transform(x, y)[:, 0]
    assert abs(projected[y == 0].mean() - projected[y == 1].mean()) > 300 * projected[y == 0].std()


def test_automatic_shrinkage_is_ledoit_and_wolf_s_on_standardised_columns():
    x, y = DIGITS[:200], LABELS[:200]
    residuals = x - np.stack([x[y == c].mean(0) for c in range(10)])[y]
    residuals = residuals[:, x.std(0) > 0]
    expected = ledoit_wolf_shrinkage(residuals / residuals.std(0), assume_centered=True)
    assert lt.LDA(shrinkage="auto").fit(x, y).shrinkage_ == pytest.approx(expected)


def test_a_generation_s_fitness_is_that_of_separate_svms():
    rows, labels, training = torch.tensor(DIGITS / 16).float(), torch.tensor(LABELS), torch.arange(1797) < 900
    masks = torch.rand(4, 64) < 0.5
    scores, _ = Fitness(rows, labels, training, 0.1)(masks, torch.zeros(4, 10, 65))
    for mask, score in zip(masks, scores, strict=True):
        peer = LinearSVC(C=0.1).fit(rows[training][:, mask], labels[training])
        assert abs(score - peer.score(rows[~training][:, mask], labels[~training])) < 0.005


@pytest.mark.parametrize("fitness", ["svm", "centroid"])
def test_evolution_finds_the_informative_features_and_never_loses_the_best(fitness):
    rng, y = np.random.default_rng(0), np.arange(800) % 4
    x = rng.normal(size=(800, 24))
    x[:, 5] += 4 * (y % 2)
    x[:, 17] += 4 * (y // 2)
    selector = lt.GeneticSelector(8, 50, mutation=0.9, initial_probability=0.02, fitness=fitness).fit(x, y)
    best = selector.history_[:, 0]
    assert selector.support_[[5, 17]].all()
    assert (np.diff(best) >= 0).all()
    assert best[0] < 0.6 < 0.9 < best[-1]
