"""Every estimator in float32 gives its float64 result on columns of unlike scale and offset."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.spatial.distance import cdist, pdist
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid
from sklearn.svm import LinearSVC

import lasc_torch as lt
from lasc_torch.reduction.neighbors import nearest_rows
from tests.helpers import close

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

TALL, WIDE, LARGE = (300, 12), (40, 90), (700, 530)


def _table(shape, seed, decades, wild):
    """Float32 rows in three classes, with a constant last column and perhaps one wild cell."""
    rng = np.random.default_rng(seed)
    n_rows, dim = shape
    labels = np.arange(n_rows) % 3
    rows = rng.normal(size=shape) + 0.5 * rng.normal(size=(n_rows, 1)) + rng.normal(size=(3, dim))[labels]
    rows += rng.choice([0, 10, -300], dim)
    if wild:
        rows[5, 2] = 1e5
    rows *= 10 ** rng.uniform(-decades / 2, decades / 2, dim)
    rows[:, -1] = 1234.567
    return rows.astype(np.float32), labels


def tables(*shapes):
    return st.builds(
        _table, st.sampled_from(shapes), st.integers(0, 999), st.sampled_from([6, 3, 0]), st.booleans()
    )


def _both(estimator, x, y):
    return clone(estimator).fit(x, y), clone(estimator).fit(x.astype(np.float64), y)


def _assert_columns_close(actual, expected, tolerance):
    """Each column is held to its own spread, and its sign is free."""
    signs = np.sign((actual * expected).sum(0))
    close(actual * signs / expected.std(0), expected / expected.std(0), tolerance)


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@given(table=tables(TALL, WIDE))
def test_pca_whitens_every_component(solver, table):
    x, _ = table
    pca = lt.PCA(11, whiten=True, svd_solver=solver, iterated_power=20).fit(x)
    peer = decomposition.PCA(11, svd_solver="full").fit(x.astype(np.float64))
    close(pca.explained_variance_ / peer.explained_variance_, np.ones(11), 1e-3)
    close(np.cov(pca.transform(x).T), np.eye(11), 1e-2)
    close(pca.to_module()(torch.tensor(x)), pca.transform(x), 1e-2)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_pca_with_a_large_square_matrix(solver):
    x, _ = _table(LARGE, 0, 6, wild=True)
    white = lt.PCA(500, whiten=True, svd_solver=solver).fit_transform(x)
    close(np.cov(white.T), np.eye(500), 1e-2)


def test_pca_whitens_the_breast_cancer_data_at_once_or_in_parts():
    x = load_breast_cancer().data.astype(np.float32)
    in_parts = lt.PCA(20, whiten=True)
    for part in np.array_split(x, 4):
        in_parts.partial_fit(part)
    for pca in (lt.PCA(20, whiten=True).fit(x), in_parts):
        close(np.cov(pca.transform(x).T), np.eye(20), 1e-3)


def test_pca_does_not_whiten_rounding_error():
    x = np.random.default_rng(0).normal(size=(200, 3)) + 100
    white = lt.PCA(whiten=True).fit_transform(np.c_[x, x.sum(1), np.full(200, 0.1)].astype(np.float32))
    close(white.std(0, ddof=1), [1, 1, 1, 0, 0], 1e-3)


@pytest.mark.parametrize("shrinkage", [None, "auto", 0.1])
@given(table=tables(TALL, WIDE))
def test_lda(shrinkage, table):
    x, y = table
    single, double = _both(lt.LDA(shrinkage=shrinkage), x, y)
    _assert_columns_close(single.transform(x), double.transform(x.astype(np.float64)), 1e-2)
    _assert_columns_close(single.to_module()(torch.tensor(x)).numpy(), single.transform(x), 1e-2)
    assert (single.scalings_[-1] == 0).all()


@pytest.mark.parametrize("shrinkage", [None, "auto"])
@pytest.mark.parametrize("shape", [LARGE, LARGE[::-1], WIDE])
def test_lda_does_not_depend_on_units(shape, shrinkage):
    x, y = _table(shape, 0, 6, wild=False)
    in_other_units = x * np.logspace(3, -3, shape[1])
    lda = lt.LDA(shrinkage=shrinkage)
    ours = clone(lda).fit(x[9:], y[9:]).transform(x)
    expected = clone(lda).fit(in_other_units[9:], y[9:]).transform(in_other_units)
    _assert_columns_close(ours, expected, 2e-2)


def test_lda_with_automatic_shrinkage_does_as_well_as_scikit_learn_s_on_wine():
    x, y = load_wine(return_X_y=True)
    x = x.astype(np.float32)
    reduced = lt.LDA(shrinkage="auto").fit_transform(x, y)
    peer = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(x, y)
    assert NearestCentroid().fit(reduced, y).score(reduced, y) >= peer.score(x, y) - 0.01


def _objectives(svm, x, y, power=2):
    signs = np.where(y[:, None] == svm.classes_[-len(svm.coef_) :], 1, -1)
    slack = (1 - signs * (x.astype(np.float64) @ svm.coef_.T + svm.intercept_)).clip(0)
    return (np.square(svm.coef_).sum(1) + np.square(svm.intercept_)) / 2 + (slack**power).sum(0)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@given(table=tables(TALL, WIDE, (30, 300)))
def test_svm(loss, table):
    x, y = table
    single, double = _both(lt.LinearSVM(loss=loss), x, y)
    power = 1 if loss == "hinge" else 2
    close(_objectives(single, x, y, power) / _objectives(double, x, y, power), np.ones(3), 2e-3)
    assert (single.predict(x) == double.predict(x.astype(np.float64))).all()


def test_svm_on_many_unscaled_rows_reaches_liblinear_s_objective():
    x, y = load_breast_cancer(return_X_y=True)
    tiled = np.tile(x, (62, 1)).astype(np.float32), np.tile(y, 62)
    svm = lt.LinearSVM().fit(*tiled)
    peer = LinearSVC(C=62, dual=False, tol=1e-12, max_iter=10_000).fit(x, y)
    assert svm.n_iter_ < 30
    assert _objectives(svm, *tiled) < 1.001 * _objectives(peer, *tiled)


@pytest.mark.parametrize("factor", [1e9, 1e15])
@pytest.mark.parametrize("shape", [(400, 20), (140, 8000)])
def test_one_huge_column_is_as_good_as_unregularised(shape, factor):
    rng = np.random.default_rng(0)
    y = np.arange(shape[0]) % 2
    x = ((rng.normal(size=shape) + 0.3 * y[:, None]) / shape[1] ** 0.5).astype(np.float32)
    huge, large = x.copy(), x.copy()
    huge[:, 3] *= factor
    large[:, 3] *= 30 * shape[1] ** 0.5
    peer = LinearSVC(dual=False, tol=1e-10, max_iter=10_000).fit(large.astype(np.float64), y)
    close(lt.LinearSVM(tol=1e-8).fit(huge, y).decision_function(huge), peer.decision_function(large), 1e-2)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("scale", [255, 1e4])
def test_svm_on_wide_raw_values_finds_the_widest_margin(loss, scale):
    rng = np.random.default_rng(0)
    y = np.arange(150) % 2
    x = (rng.normal(size=(150, 8000)) + 0.15 * y[:, None]) / 8000**0.5
    svm = lt.LinearSVM(loss=loss, fit_intercept=False).fit((scale * x).astype(np.float32), y)
    peer = LinearSVC(C=1e6, loss=loss, fit_intercept=False, tol=1e-6, random_state=0).fit(x, y)
    # An objective within a share `tol` of its minimum puts the weights within the root of that.
    assert np.linalg.norm(scale * svm.coef_ - peer.coef_) < svm.tol**0.5 * np.linalg.norm(peer.coef_)


@pytest.mark.parametrize("shape", [(330, 300), (300, 700)])
@pytest.mark.parametrize("offsets", [0, 1])
@pytest.mark.parametrize("most_cheap_axes", [100, 1000])
def test_svm_on_many_unscaled_columns_reaches_the_minimum(shape, offsets, most_cheap_axes, monkeypatch):
    monkeypatch.setattr("lasc_torch.svm.principal_space._MOST_CHEAP_AXES", most_cheap_axes)
    rng = np.random.default_rng(0)
    y = np.arange(shape[0]) % 2
    x = rng.normal(size=shape) + 0.2 * y[:, None] + offsets * rng.choice([0, 300], shape[1])
    x *= 10 ** rng.uniform(-4, 2, shape[1])
    svm = lt.LinearSVM(fit_intercept=False).fit(x, y)
    # The dual is a least-squares problem in multipliers that are not negative.
    matrix = np.r_[x.T * (2 * y - 1), np.eye(len(x)) / 2**0.5]
    target = np.r_[np.zeros(shape[1]), np.full(len(x), 2**0.5)]
    minimum = len(x) - nnls(matrix, target)[1] ** 2 / 2
    assert _objectives(svm, x, y) == pytest.approx(minimum, rel=2e-3)
    assert svm.n_iter_ < 200


@pytest.mark.slow
def test_svm_with_no_room_for_its_exact_method_is_right_or_refuses(monkeypatch):
    x, y = _table(TALL, 0, 6, wild=True)
    expected = _objectives(lt.LinearSVM().fit(x, y), x, y)
    monkeypatch.setattr("lasc_torch.svm.choice_of_space.free_memory", lambda _: 0)
    close(_objectives(lt.LinearSVM().fit(x, y), x, y) / expected, np.ones(3), 2e-3)
    x[:, 3] *= 1e12
    with pytest.raises(ValueError, match="StandardScaler"):
        lt.LinearSVM().fit(x, y)


@given(table=tables(TALL, WIDE), power=st.sampled_from([0, -25, 20]))
def test_variances(table, power):
    x = table[0] * np.float32(10.0**power)
    selector = lt.VarianceThreshold().fit(x)
    assert selector.support_.tolist() == [True] * (x.shape[1] - 1) + [False]
    close(selector.variances_[:-1] / x.astype(np.float64).var(0)[:-1], np.ones(x.shape[1] - 1))


@pytest.mark.parametrize("fitness", ["svm", "centroid"])
@settings(max_examples=6)
@given(table=tables(TALL))
def test_genetic_fitness(fitness, table):
    single, double = _both(lt.GeneticSelector(4, 0, fitness=fitness), *table)
    close(single.history_[:, :2], double.history_[:, :2], 0.015)


@given(table=tables(TALL, WIDE))
def test_tsne_s_neighbours(table):
    x = table[0]
    squared, _ = nearest_rows(torch.tensor(x), torch.tensor(x), 6)
    expected = np.sort(cdist(x, x, "sqeuclidean"), 1)[:, 1:6]
    close(squared[:, 1:] / torch.tensor(expected), np.ones_like(expected), 1e-2)


def test_tsne_reaches_the_same_cost_beside_a_wild_cell():
    x, _ = _table(TALL, 0, 0, wild=False)
    costs = [lt.TSNE(max_iter=200).fit(x).kl_divergence_]
    x[5, 2] = 1e9
    costs.append(lt.TSNE(max_iter=200).fit(x).kl_divergence_)
    assert costs[1] == pytest.approx(costs[0], rel=0.15)


@pytest.mark.parametrize("method", ["classical", "smacof"])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@given(table=tables((80, 12)))
def test_mds(method, metric, table):
    x = cdist(table[0], table[0][:60]).astype(np.float32) if metric == "precomputed" else table[0]
    models = _both(lt.MDS(method=method, metric=metric, max_iter=10, eps=0), x[:60], None)
    single, double = (
        pdist(np.vstack([model.embedding_, model.transform(x[60:].astype(model.embedding_.dtype))]))
        for model in models
    )
    close(single / np.median(double), double / np.median(double), 1e-2)
