import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from lasc_torch.svm import calibration
from lasc_torch.svm.kernel_choice import can_choose, choose_mixture, samples_to_choose_on
from lasc_torch.svm.problems import pose_problems

CPU = torch.device("cpu")


def problems_of(labels, weights=None):
    return pose_problems(np.asarray(labels), weights, None, CPU)


def gram(labels, strength, seed):
    """Of noisy codes that show the labels so strongly. Like real ones, they are longer than they are many."""
    noise = torch.randn(len(labels), 1000, generator=torch.Generator().manual_seed(seed))
    codes = F.normalize(noise + 2 * strength * F.one_hot(labels, 1000))
    return codes @ codes.T


def test_the_log_loss_is_the_least_over_all_temperatures():
    labels = np.arange(600) % 3
    scores = np.random.default_rng(0).normal(size=(600, 3)) + np.eye(3)[labels]
    least = minimize_scalar(lambda slope: -log_softmax(slope * scores, 1)[range(600), labels].sum()).fun
    problems = problems_of(labels)
    ours = calibration.log_loss(torch.tensor(scores.T), problems.signs, problems.weights, False)
    assert ours == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize("kind", ["two classes", "four classes", "several labels"])
def test_the_share_goes_to_the_stream_that_knows_the_labels(kind):
    labels = torch.arange(160) % (2 if kind == "two classes" else 4)
    targets = torch.stack([labels % 2, labels // 2], 1) if kind == "several labels" else labels
    grams = [[gram(labels, 0, 0)], [gram(labels, 2.5, 1)]]
    _, shares = choose_mixture(grams, [0.9, 0.1], problems_of(targets), None)
    assert shares[1] > 0.4
    assert sum(shares) == pytest.approx(1)


def test_the_better_variant_is_taken_and_an_equal_one_is_not():
    labels = torch.arange(120) % 4
    useful = gram(labels, 2.5, 0)
    assert choose_mixture([[gram(labels, 0, 1), useful]], [1.0], problems_of(labels), None)[0] == [1]
    assert choose_mixture([[useful, useful]], [1.0], problems_of(labels), None)[0] == [0]


def test_few_samples_stay_nearer_the_prior_than_many():
    def mean_share(n):
        labels = torch.arange(n) % 4
        pairs = [[[gram(labels, 1, seed)], [gram(labels, 2, 9 + seed)]] for seed in range(5)]
        return np.mean([choose_mixture(pair, [0.9, 0.1], problems_of(labels), None)[1][1] for pair in pairs])

    assert mean_share(12) < 0.3 < 0.5 < mean_share(240)


def test_a_stream_that_only_knows_the_groups_gains_nothing_once_they_are_named():
    groups = torch.arange(160) % 32
    labels = groups % 2
    grams = [[gram(labels, 1.5, 0)], [gram(groups, 5, 1)]]
    assert choose_mixture(grams, [0.5, 0.5], problems_of(labels), None)[1][1] > 0.5
    assert choose_mixture(grams, [0.5, 0.5], problems_of(labels), groups)[1][1] < 0.5


def test_two_samples_or_two_groups_a_class_are_too_few():
    assert not can_choose(problems_of([0, 1] * 2), None)
    assert can_choose(problems_of([0, 1] * 6), None)
    assert not can_choose(problems_of([0, 1] * 6), torch.arange(12) % 4)


@pytest.mark.parametrize(("n_classes", "n_each", "n_taken"), [(3, 9, 9), (4, 900, 250), (300, 12, 10)])
def test_many_samples_are_cut_to_a_thousand_that_leave_each_class_several(n_classes, n_each, n_taken):
    labels = np.arange(n_classes * n_each) % n_classes
    taken = labels[samples_to_choose_on(problems_of(labels), torch.Generator().manual_seed(0))]
    assert len(taken) == min(1000, len(labels))
    assert set(np.unique(taken, return_counts=True)[1]) == {n_taken}


def test_samples_without_weight_are_not_chosen_on():
    problems = problems_of([0, 1, 0, 1], [1, 0, 1, 1])
    assert samples_to_choose_on(problems, torch.Generator()).tolist() == [True, False, True, True]
