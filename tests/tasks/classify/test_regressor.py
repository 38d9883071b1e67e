import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

import lasc_torch as lt
from lasc_torch.data.faults import InputsError
from testbed.slides import Slides
from tests.helpers import close

SLIDES = Slides(0, 16, 4, (60, 200))
SHARES = np.random.default_rng(0).uniform(0, 0.6, 90)
BAGS = [SLIDES.moved(share) for share in SHARES]
TRAIN, TEST = (BAGS[:50], SHARES[:50]), (BAGS[50:], SHARES[50:])
EMPTY = np.zeros((0, 16), np.float32)


@pytest.fixture(scope="module")
def model():
    return lt.BagRegressor().fit(*TRAIN)


def test_a_share_of_the_instances_is_learnt(model):
    weights = np.arange(40.0)
    assert model.score(*TEST) > 0.9
    close(model.score(*TEST, weights), r2_score(TEST[1], model.predict(TEST[0]), sample_weight=weights))


def test_a_count_of_rare_instances_is_learnt():
    slides = Slides(0, 32, lengths=(500, 1500))
    counts = np.arange(80) % 10
    bags = [slides.with_foreign(count, scattered=True) for count in counts]
    model = lt.BagRegressor(max_samples=20_000).fit(bags[:50], counts[:50])
    assert model.score(bags[50:], counts[50:]) > 0.8
    assert set(np.argsort(-model.attributions(bags[55]))[:5]) == set(range(5))


@pytest.mark.parametrize("size", [1, 8], ids=["fewer features than bags", "more"])
def test_the_head_is_scikit_learn_s_ridge(size):
    weights = np.random.default_rng(0).uniform(0.1, 3, 50)
    model = lt.BagRegressor(lt.VLAD(16, size)).fit(*TRAIN, weights)
    peer = Ridge(model.regressor_.alpha).fit(
        model.transform(TRAIN[0]).astype(float), TRAIN[1], weights / weights.mean()
    )
    close(model.predict(TEST[0]), peer.predict(model.transform(TEST[0])), 1e-4)


def test_the_unit_and_the_origin_of_the_targets_do_not_matter(model):
    moved = lt.BagRegressor().fit(TRAIN[0], torch.tensor(1e9 - 1e3 * TRAIN[1]))
    close((1e9 - moved.predict(TEST[0])) / 1e3, model.predict(TEST[0]), 1e-4)


def test_a_bag_that_weighs_nothing_teaches_nothing():
    is_wrong = np.arange(50) % 5 == 0
    assert lt.BagRegressor().fit(TRAIN[0], TRAIN[1] + 100 * is_wrong, ~is_wrong).score(*TEST) > 0.9


def test_attributions_follow_leaving_each_instance_out(model):
    bag = TEST[0][0]
    losses = model.predict([bag]) - model.predict([np.delete(bag, row, 0) for row in range(len(bag))])
    assert r2_score(losses, model.attributions(bag)) > 0.9
    assert isinstance(model.attributions(torch.tensor(bag)), torch.Tensor)


def test_validation_keeps_patients_and_copies_together():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(30), 3)
    copies, targets = rng.normal(size=(30, 5, 40))[patients], rng.normal(size=30)[patients]
    bags = copies + 0.01 * rng.normal(size=copies.shape)
    assert min(lt.BagRegressor().fit(bags, targets).validation_losses_.values()) < 0.1
    for model in (
        lt.BagRegressor().fit(bags, targets, groups=patients),
        lt.BagRegressor().fit(copies, targets),
    ):
        assert min(model.validation_losses_.values()) > 0.7


def test_it_is_a_regressor_to_scikit_learn_and_is_saved_whole(model, tmp_path):
    assert is_regressor(model)
    search = GridSearchCV(
        lt.BagRegressor(lt.VLAD(16, 1)), {"encoder__power": [0.5, 1]}, cv=2, error_score="raise"
    )
    assert search.fit(*TRAIN).best_score_ > 0.5
    lt.save(model, tmp_path / "model")
    for again in (lt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), clone(model).fit(*TRAIN)):
        assert (again.predict(TEST[0]) == model.predict(TEST[0])).all()
    for method in (clone(model).predict, clone(model).attributions):
        with pytest.raises(NotFittedError):
            method(TEST[0])


def test_an_empty_bag_teaches_nothing_and_gets_no_answer():
    with pytest.warns(UserWarning, match="bag 50 is empty"):
        model = lt.BagRegressor().fit([*TRAIN[0], EMPTY], [*TRAIN[1], 1000])
    assert model.score(*TEST) > 0.9
    with pytest.raises(InputsError, match="empty"):
        model.predict([EMPTY])


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        (None, "requires y"),
        (SHARES[:49], r"\(49,\) for 50 bags"),
        (np.ones((50, 2)), "one number for each"),
        ([*SHARES[:49], None], "target 49 is missing"),
        (["low", "high"] * 25, "BagClassifier"),
        ([3.0] * 50, "only 1 target"),
    ],
)
def test_bad_targets_are_named_and_leave_the_fit_whole(model, targets, words):
    with pytest.raises(ValueError, match=words):
        model.fit(TRAIN[0], targets)
    assert model.score(*TEST) > 0.9


def test_a_classifier_points_to_it():
    with pytest.raises(ValueError, match="BagRegressor"):
        lt.BagClassifier().fit(*TRAIN)
