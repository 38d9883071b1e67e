import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.datasets import load_digits, make_multilabel_classification
from sklearn.exceptions import NotFittedError

import lasc_torch as lt
from lasc_torch.svm import calibration
from tests.helpers import ROOT, close


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("settings", [{"C": (0.01, 1.0)}, {"C": 0.1, "probability": True}])
def test_probabilities_are_near_the_true_posterior(n_classes, settings):
    rng = np.random.default_rng(0)
    means = 1.5 * np.eye(n_classes, 6)
    y = np.arange(4000) % n_classes
    x = means[y] + rng.normal(size=(4000, 6))
    svm = lt.LinearSVM(**settings).fit(x[:3000], y[:3000])
    assert np.abs(svm.predict_proba(x[3000:]) - softmax(x[3000:] @ means.T, 1)).mean() < 0.03


def test_noise_that_is_fitted_perfectly_gives_no_confidence():
    x = np.random.default_rng(0).normal(size=(200, 600))
    y = np.arange(200) % 2
    svm = lt.LinearSVM(probability=True).fit(x, y)
    assert svm.score(x, y) == 1
    assert svm.predict_proba(x).max() < 0.7


def test_each_label_has_its_own_probability():
    x, y = make_multilabel_classification(900, 30, n_classes=3, random_state=0)
    svm = lt.LinearSVM((0.01, 0.1)).fit(x[:500], y[:500])
    shares = svm.predict_proba(x[500:])
    assert ((shares > 0.5) == svm.predict(x[500:])).all()
    confidence = np.maximum(shares, 1 - shares).mean(0)
    close(confidence, (svm.predict(x[500:]) == y[500:]).mean(0), 0.03)


@pytest.mark.parametrize("n_problems", [1, 3])
def test_rounding_never_sets_them_against_predict(n_problems):
    scores = torch.randn(n_problems, 500) * torch.logspace(-30, 3, 500)
    scores[:, 0] = 0
    winners = (scores[0] > 0).long() if n_problems == 1 else scores.argmax(0)
    shares = calibration.probabilities(scores, torch.ones(1), multilabel=False)
    assert torch.equal(shares.argmax(1), winners)
    close(shares.sum(1), torch.ones(500), 1e-6)
    shares = calibration.probabilities(scores, torch.ones(n_problems), multilabel=True)
    assert torch.equal(shares > 0.5, scores.T > 0)


def test_groups_keep_near_copies_of_a_sample_from_vouching_for_it():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(40, 300)), 4, 0) + 0.01 * rng.normal(size=(160, 300))
    groups = np.repeat(np.arange(40), 4)
    assert lt.LinearSVM((0.1, 1)).fit(x, groups % 2).cv_scores_.min() > 0.95
    assert lt.LinearSVM((0.1, 1)).fit(x, groups % 2, groups=groups).cv_scores_.max() < 0.7


@pytest.mark.parametrize("priors", [(0.1, 0.9), (0.1, 0.3, 0.6)])
@pytest.mark.parametrize("distance", [0, 1, 2])
@pytest.mark.parametrize("favour", ["balanced", {0: 9.0}, "copies"], ids=str)
def test_favouring_a_rare_class_moves_the_labels_and_not_the_probabilities(priors, distance, favour):
    rng = np.random.default_rng(0)
    means = distance * np.eye(len(priors), 8)
    y = rng.choice(len(priors), 4000, p=priors)
    x = means[y] + rng.normal(size=(4000, 8))
    rows = np.repeat(np.arange(2000), np.where((y[:2000] == 0) & (favour == "copies"), 9, 1))
    svm = lt.LinearSVM((0.01, 1), class_weight=None if favour == "copies" else favour).fit(x[rows], y[rows])
    shares = svm.predict_proba(x[2000:])
    assert shares[:, 0].mean() == pytest.approx(0.1, abs=0.02)
    assert np.abs(shares - softmax(x[2000:] @ means.T + np.log(priors), 1)).mean() < 0.05
    assert distance == 0 or (svm.predict(x[2000:]) == 0).sum() > (shares.argmax(1) == 0).sum()


def test_balanced_labels_of_several_have_their_own_rates():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 5)), rng.random((2000, 2)) < (0.1, 0.7)
    svm = lt.LinearSVM(class_weight="balanced", probability=True).fit(x, y.astype(int))
    close(svm.predict_proba(x).mean(0), y.mean(0), 0.01)


def test_a_model_without_calibration_names_the_remedy():
    x, y = load_digits(n_class=3, return_X_y=True)
    svm = lt.LinearSVM().fit(x / 16, y)
    assert not hasattr(svm, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        svm.check_calibrated()
    earlier = lt.load(ROOT / "tests/release/0.1.0/svm.safetensors")
    with pytest.raises(NotFittedError, match="probability=True"):
        earlier.predict_proba(np.zeros((1, earlier.n_features_in_)))


@pytest.mark.parametrize("priors", [(0.1, 0.9), (0.1, 0.3, 0.6)])
def test_a_rare_class_that_noise_hides_stays_rare_and_agrees_with_predict(priors):
    rng = np.random.default_rng(0)
    y = rng.choice(len(priors), 2300, p=priors)
    x = rng.normal(size=(2300, 600)) / 600**0.5
    svm = lt.LinearSVM(10, probability=True).fit(x[:300], y[:300])
    shares = svm.predict_proba(x[300:])
    assert shares[:, 0].mean() == pytest.approx(np.mean(y[:300] == 0), abs=0.025)
    assert (shares.argmax(1) == svm.predict(x[300:])).all()
    close(shares.sum(1), np.ones(2000), 1e-6)
