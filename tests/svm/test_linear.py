import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_classification, make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

import lasc_torch as lt
from lasc_torch.learning.shards import Shards, write_shard
from tests.helpers import close


def _objectives(model, x, signs, costs, loss):
    slack = (1 - signs * (x @ model.coef_.T + model.intercept_)).clip(0)
    penalty = (costs * slack ** (1 if loss == "hinge" else 2)).sum(0)
    return (np.square(model.coef_).sum(1) + np.square(model.intercept_)) / 2 + penalty


def _data(shape, n_classes):
    options = {"n_informative": 8, "n_classes": n_classes, "flip_y": 0.1, "random_state": 0}
    x, y = make_classification(*shape, **options)
    return ((x + 1) / np.sqrt(shape[1])).astype(np.float32), y


def _liblinear(**settings):
    return LinearSVC(tol=1e-6, max_iter=50_000, random_state=0, **settings)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("shape", [(400, 20), (90, 300), (150, 8000)])
@pytest.mark.parametrize(("n_classes", "cost"), [(2, 10.0), (4, 0.05), (4, 3.0)])
def test_reaches_liblinear_s_objective_with_weights(loss, shape, n_classes, cost):
    x, y = _data(shape, n_classes)
    weights, by_class = np.random.default_rng(0).uniform(0.2, 2, len(y)), {0: 2.0, 1: 0.5}
    settings = {"C": cost, "loss": loss, "class_weight": by_class}
    ours, peer = lt.LinearSVM(**settings).fit(x, y, weights), _liblinear(**settings).fit(x, y, weights)
    signs = np.where(y[:, None] == np.arange(n_classes == 2, n_classes), 1, -1)
    factors = np.array([by_class.get(label, 1) for label in y])[:, None]
    costs = cost * weights[:, None] * np.where((signs > 0) | (n_classes == 2), factors, 1)
    ratios = _objectives(ours, x, signs, costs, loss) / _objectives(peer, x, signs, costs, loss)
    assert np.abs(ratios - 1).max() < 1e-3


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "settings", [{"class_weight": "balanced"}, {"fit_intercept": False}, {"intercept_scaling": 5.0}]
)
def test_options_mean_what_they_do_in_scikit_learn(n_classes, settings):
    x, y = _data((300, 20), n_classes)
    x, y = x[(y > 0) | (np.arange(300) < 80)], y[(y > 0) | (np.arange(300) < 80)]
    ours, peer = lt.LinearSVM(tol=1e-10, **settings).fit(x, y), _liblinear(**settings).fit(x, y)
    close(ours.decision_function(x), peer.decision_function(x), 1e-3)


def test_several_labels_with_samples_left_out():
    x, y = make_multilabel_classification(120, 30, n_classes=3, random_state=0)
    counted = np.random.default_rng(0).random(y.shape) < 0.8
    ours = lt.LinearSVM(0.01, tol=1e-10).fit(x, y, counted)
    for label, rows in enumerate(counted.T):
        close(ours.coef_[label], _liblinear(C=0.01).fit(x[rows], y[rows, label]).coef_[0], 1e-3)
    assert (ours.predict(x) == (ours.decision_function(x) > 0)).all()


def test_cross_validation_never_scores_what_it_trained_on():
    x, y = np.random.default_rng(0).normal(size=(100, 500)), np.arange(100) % 2
    assert lt.LinearSVM((0.1, 10)).fit(x, y).cv_scores_.max() < 0.7
    x, y = load_digits(return_X_y=True)
    assert lt.LinearSVM((1e-6, 0.1)).fit(x[:500] / 16, y[:500]).C_ == 0.1


@pytest.mark.parametrize("shape", [(300, 20), (600, 2000)])
def test_rows_on_disk_give_the_same_model(shape, tmp_path, monkeypatch):
    x, y = _data(shape, 3)
    files = [write_shard(tmp_path / f"{i}.npy", rows) for i, rows in enumerate(torch.tensor(x).split(70))]
    monkeypatch.setattr("lasc_torch.learning.shards.free_memory", lambda _: 30 * 70 * shape[1])
    sharded = lt.LinearSVM(tol=1e-9).fit(Shards(files, torch.device("cpu")), y)
    close(sharded.coef_, lt.LinearSVM(tol=1e-9).fit(x, y).coef_, 1e-3)


def test_tensors_stay_tensors(device):
    x, y = (torch.tensor(a, device=device) for a in _data((200, 20), 3))
    svm = lt.LinearSVM().fit(x, y + 5)
    assert svm.coef_.device == svm.predict(x).device == x.device
    assert svm.score(x, y + 5) > 0.5
    close(svm.to_module()(x), svm.decision_function(x))


def test_it_says_when_it_stops_short_or_cannot_start():
    x, y = _data((200, 20), 3)
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        lt.LinearSVM(100, loss="hinge", max_iter=2).fit(x, y)
    with pytest.raises(ValueError, match="only 1 class"):
        lt.LinearSVM().fit(x, y * 0)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_a_float32_gram_matrix_gives_the_float64_model_on_unit_codes():
    y = torch.arange(300) % 5
    x = torch.nn.functional.normalize(torch.randn(300, 4000) + 0.1 * torch.randn(5, 4000)[y] + 1)
    single, double = (lt.LinearSVM((1, 100)).fit(rows, y) for rows in (x, x.double()))
    close(single.cv_scores_, double.cv_scores_, 0.01)
    assert (single.coef_ - double.coef_).norm() < 0.03 * double.coef_.norm()
