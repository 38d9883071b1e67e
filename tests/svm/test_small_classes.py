import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

import lasc_torch as lt
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.validation import Codes
from tests.helpers import close

DIM = 2000


def _codes(counts, distance, seed):
    """Of about unit length, and nearly all noise."""
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), DIM)) / DIM**0.5
    return torch.tensor(noise + distance * np.eye(len(counts), DIM)[labels]), labels


def _fitted(codes, labels):
    rows = Codes(Shards([codes], codes.device), torch.arange(len(codes)), lifts_small_classes=True)
    return lt.LinearSVM(10, probability=True).fit(rows, labels)


@pytest.mark.parametrize("counts", [(7, 2), (2, 7), (20, 3), (12, 4, 2)])
def test_a_small_class_that_ranks_apart_is_predicted(counts):
    train, (codes, labels) = _codes(counts, 0.35, 0), _codes([100] * len(counts), 0.35, 1)
    is_smallest = labels == np.argmin(counts)
    assert LinearSVC(C=10).fit(*train).score(codes[is_smallest], labels[is_smallest]) < 0.3
    svm = _fitted(*train)
    assert svm.score(codes, labels) > 0.9
    assert (svm.predict_proba(codes).argmax(1) == svm.predict(codes)).all()


def test_a_rare_label_among_several_is_predicted():
    (train, labels), (codes, truth) = _codes((20, 3), 0.35, 0), _codes((100, 100), 0.35, 1)
    assert _fitted(train, np.c_[labels, 1 - labels]).score(codes, np.c_[truth, 1 - truth]) > 0.9


def test_a_small_class_that_noise_hides_stays_rare():
    new, _ = _codes((200,), 0, 99)
    assert (
        np.mean([_fitted(*_codes((20, 3), 0, seed)).predict(new).double().mean() for seed in range(10)]) < 0.1
    )


@pytest.mark.parametrize("counts", [(5, 4), (80, 20), (9, 1)])
def test_even_large_and_single_classes_keep_liblinear_s_intercept(counts):
    train = _codes(counts, 0.35, 0)
    close(_fitted(*train).intercept_, LinearSVC(C=10, tol=1e-8).fit(*train).intercept_, 1e-2)
