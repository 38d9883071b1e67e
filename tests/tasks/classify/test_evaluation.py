from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics

from lasc_torch.data.samples import Samples
from lasc_torch.tasks.classify.evaluation import Evaluation, accuracy_interval, expected_calibration_error
from lasc_torch.tasks.classify.predictions import Predictions


def evaluation_of(scores, truth, is_multilabel=False):
    names = list(map(str, range(len(scores))))
    predictions = Predictions(list("abcd"), scores, None, is_multilabel)
    return Evaluation(Samples(names, names, True), predictions, truth)


@pytest.mark.parametrize("seed", range(3))
def test_one_label_a_sample_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=60)
    scores = rng.normal(size=(60, 4)) + np.eye(4)[truth]
    predicted = scores.argmax(1)
    found = evaluation_of(scores, np.eye(4, dtype=bool)[truth])
    summary = found.summary()
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert summary["mean_class_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert summary["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert (found.confusion_matrix() == metrics.confusion_matrix(truth, predicted)).all()
    by_class = [[row[name] for row in found.by_class()] for name in ("precision", "recall", "f1", "bags")]
    np.testing.assert_allclose(by_class, metrics.precision_recall_fscore_support(truth, predicted))
    assert found.mistakes() == sorted(np.flatnonzero(truth != predicted), key=lambda row: -scores[row].max())


def test_several_labels_a_sample_against_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random((80, 4)) < 0.3
    scores = rng.normal(size=(80, 4)) + 2 * truth - 1
    found = evaluation_of(scores, truth, is_multilabel=True)
    summary = found.summary()
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(truth, scores > 0))
    assert summary["macro_f1"] == pytest.approx(metrics.f1_score(truth, scores > 0, average="macro"))
    assert summary["mean_average_precision"] == pytest.approx(metrics.average_precision_score(truth, scores))
    assert found.mistakes()[0] == np.where(truth, -scores, scores).max(1).argmax()


@pytest.mark.parametrize(("n_right", "n"), [(0, 5), (7, 9), (20, 20), (2594, 2985)])
def test_the_interval_is_wilsons(n_right, n):
    expected = binomtest(n_right, n).proportion_ci(method="wilson")
    assert accuracy_interval(np.arange(n) < n_right) == pytest.approx(list(expected))


def test_the_interval_holds_the_accuracy_when_a_groups_samples_go_together():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 30)
    n_held = {"with groups": 0, "without": 0}
    for _ in range(300):
        is_right = rng.random(600) < rng.beta(1.6, 0.4, 20)[groups]
        for name, given in [("with groups", groups), ("without", None)]:
            low, high = accuracy_interval(is_right, given)
            n_held[name] += low < 0.8 < high
    assert n_held["with groups"] > 0.9 * 300
    assert n_held["without"] < 0.6 * 300


def test_calibration_error_tells_true_probabilities_from_overconfident_ones():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1, 1], 50_000)
    truth = rng.multinomial(1, probabilities).argmax(1)
    assert expected_calibration_error(probabilities, truth) < 0.01
    certain = np.eye(3)[probabilities.argmax(1)]
    assert expected_calibration_error(certain, truth) == pytest.approx((certain.argmax(1) != truth).mean())


def test_gaps_of_opposite_sign_do_not_cancel():
    probabilities = np.array([[0.9, 0.1], [0.6, 0.4]])
    assert expected_calibration_error(probabilities, np.array([1, 0])) == pytest.approx((0.9 + 0.4) / 2)


def test_the_auroc_is_scikit_learn_s():
    rng = np.random.default_rng(0)
    truth = np.eye(4, dtype=bool)[rng.integers(4, size=60)]
    scores = (rng.normal(size=(60, 4)) + truth).round(1)
    assert evaluation_of(scores, truth, True).summary()["auroc"] == pytest.approx(
        metrics.roc_auc_score(truth, scores)
    )
    found = evaluation_of(scores, truth)
    found = replace(found, predictions=replace(found.predictions, probabilities=softmax(scores, 1)))
    expected = metrics.roc_auc_score(truth.argmax(1), softmax(scores, 1), multi_class="ovr")
    assert found.summary()["auroc"] == pytest.approx(expected)
    assert np.isnan(evaluation_of(scores, truth[[0] * 60]).summary()["auroc"])


def test_a_group_is_judged_by_its_mean_score_unless_its_labels_differ():
    groups = list("aaabbcdee")
    is_sick = np.array([1, 1, 1, 0, 0, 0, 1, 0, 1], bool)
    scores = np.array([2, -0.1, -0.1, -1, 0.5, 0.3, 0.1, -9, 9])
    predictions = Predictions(["well", "sick"], np.c_[-scores, scores], None, False)
    found = Evaluation(Samples(groups, groups, True, None, groups), predictions, np.c_[~is_sick, is_sick])
    summary = found.summary()
    assert (summary["groups"], summary["mixed_groups"]) == (4, 1)
    assert (summary["accuracy"], summary["group_accuracy"], summary["group_auroc"]) == (5 / 9, 0.75, 0.75)
    all_mixed = replace(found, samples=replace(found.samples, groups=["a"] * 9)).summary()
    assert (all_mixed["groups"], "group_accuracy" in all_mixed) == (0, False)
