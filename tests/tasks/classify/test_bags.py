import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import lasc_torch as lt
from lasc_torch.data.faults import InputsError
from lasc_torch.tasks.classify import candidates as bag_candidates
from lasc_torch.tasks.classify.bags import BagClassifier
from tests.helpers import close, python


def _bags(n_bags, length=6, n_marked=1, seed=0):
    """Every other bag starts with `n_marked` instances of a kind that no other bag has."""
    kinds = 2 * np.random.default_rng(9).normal(size=(7, 12))
    rng = np.random.default_rng(seed)
    labels = np.array(["well", "sick"] * (n_bags // 2))
    bags = []
    for label in labels:
        which = rng.choice(6, length, p=rng.dirichlet(np.ones(6)))
        if label == "sick":
            which[:n_marked] = 6
        bags.append((kinds[which] + 0.5 * rng.normal(size=(length, 12))).astype(np.float32))
    return bags, labels


TRAIN = _bags(80)
TEST = _bags(60, seed=1)


@pytest.fixture(scope="module")
def model():
    return BagClassifier().fit(*TRAIN)


def test_short_bags_get_a_small_dictionary(model):
    assert model.score(*TEST) > 0.9
    assert model.encoder_.size <= 4
    shares = model.predict_proba(TEST[0])
    assert (model.classes_[shares.argmax(1)] == model.predict(TEST[0])).all()
    assert ((model.decision_function(TEST[0]) > 0) == (shares[:, 1] > 0.5)).all()


def test_one_instance_in_a_hundred_is_found_in_long_bags(monkeypatch):
    monkeypatch.setattr(bag_candidates, "_MOST_VALIDATION_BAGS", 40)
    model = BagClassifier(max_samples=6000).fit(*_bags(50, 400, 4))
    bags, labels = _bags(30, 400, 4, seed=1)
    assert model.encoder_.size > 4
    assert model.score(bags, labels) > 0.9


def test_the_units_of_the_columns_do_not_matter(model):
    scales = np.logspace(-4, 4, 12, dtype=np.float32)

    def in_other_units(bags):
        return [np.c_[(bag + 50) * scales, np.full(len(bag), 7.1)] for bag in bags]

    train = in_other_units(TRAIN[0])
    train[0][0, 3] = 1e12
    assert BagClassifier().fit(train, TRAIN[1]).score(in_other_units(TEST[0]), TEST[1]) > 0.9


def test_attributions_follow_leaving_each_instance_out(model):
    bag = _bags(2, 40, 3, seed=2)[0][1]
    without_each = [np.delete(bag, row, 0) for row in range(len(bag))]
    losses = model.decision_function([bag]) - model.decision_function(without_each)
    assert np.corrcoef(model.attributions(bag)[:, 1], losses)[0, 1] > 0.9


def test_files_tensors_and_bags_give_what_arrays_give(model, tmp_path, device):
    bags = TEST[0][:3]
    np.save(tmp_path / "0.npy", bags[0])
    torch.save(torch.tensor(bags[1]), tmp_path / "1.pt")
    with h5py.File(tmp_path / "2.h5", "w") as file:
        file.update(features=bags[2], coords=np.arange(12).reshape(6, 2))
    tensors = [torch.tensor(bag, device=device) for bag in bags]
    expected = model.transform(bags)
    assert isinstance(expected, np.ndarray)
    close(model.transform(sorted(tmp_path.iterdir())), expected)
    for given in (tensors, lt.Bags.from_list(tensors)):
        assert model.transform(given).device == tensors[0].device
        close(model.transform(given), expected)


@pytest.mark.slow
def test_it_is_saved_and_pickled_whole(model, tmp_path):
    expected = model.predict_proba(TEST[0])
    assert (pickle.loads(pickle.dumps(model)).predict_proba(TEST[0]) == expected).all()
    lt.save(model, tmp_path / "model")
    np.save(tmp_path / "bag.npy", TEST[0][0])
    program = "import sys, lasc_torch as lt; print(lt.load(sys.argv[1]).predict_proba(sys.argv[2:])[0, 0])"
    close(float(python("-c", program, tmp_path / "model", tmp_path / "bag.npy")), expected[0, 0], 1e-5)


def test_a_given_encoder_and_a_single_c_in_scikit_learn_s_tools():
    model = BagClassifier(lt.VLAD(12, 2), lt.LinearSVM(10)).set_params(encoder__power=1.0)
    assert cross_val_score(model, *TRAIN, cv=2, scoring="neg_log_loss", error_score="raise").mean() > -0.5
    assert not model.encoder.is_fitted


def test_a_fitted_encoder_must_come_with_its_scale():
    unlabelled = BagClassifier().fit(TRAIN[0])
    with pytest.raises(NotFittedError, match="without labels"):
        unlabelled.predict(TEST[0])
    with pytest.raises(ValueError, match="standardize=False"):
        BagClassifier(unlabelled.encoder_).fit(*TEST)
    model = clone(BagClassifier(unlabelled.encoder_, standardize=unlabelled.standardizer_)).fit(*TEST)
    close(model.transform(TEST[0]), unlabelled.transform(TEST[0]))


def test_validation_keeps_a_patient_s_bags_together():
    patients = np.repeat(np.arange(30), 3)
    rng = np.random.default_rng(0)
    bags = list(rng.normal(size=(30, 5, 40))[patients] + 0.01 * rng.normal(size=(90, 5, 40)))
    assert min(BagClassifier().fit(bags, patients % 2).validation_losses_.values()) < 0.1
    assert min(BagClassifier().fit(bags, patients % 2, groups=patients).validation_losses_.values()) > 0.7


def test_several_labels_a_bag():
    labels = [{label, "seen"} for label in TRAIN[1]]
    model = BagClassifier().fit(TRAIN[0], labels)
    assert model.classes_.tolist() == ["seen", "sick", "well"]
    assert model.score(TEST[0], [{label, "seen"} for label in TEST[1]]) > 0.9


def test_bad_input_is_named_and_leaves_the_fit_whole(model, tmp_path):
    before = model.decision_function(TEST[0])
    for call, error, words in [
        (lambda: model.predict(TEST[0][0]), TypeError, "put it in a list"),
        (lambda: model.predict(tmp_path), TypeError, "folder"),
        (lambda: model.predict([TEST[0][0].T]), ValueError, "6 features but the model takes 12"),
        (lambda: model.score(TEST[0], np.arange(60) % 2), ValueError, "fitted on text"),
        (lambda: model.fit(TRAIN[0], TRAIN[1][1:]), ValueError, "79 labels for 80"),
        (lambda: model.fit([*TRAIN[0][1:], np.full((2, 12), np.nan)], TRAIN[1]), ValueError, "bag 79"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert (model.decision_function(TEST[0]) == before).all()


def test_every_bad_bag_is_named_at_once(model, tmp_path):
    paths = [tmp_path / f"{number}.npy" for number in range(7)]
    good = TEST[0][0]
    for path, bag in zip(paths[:6], [good[:, :5], good, good * np.nan, good, good[:0], good], strict=True):
        np.save(path, bag)
    paths[3].write_text("damaged")
    with pytest.raises(InputsError) as caught:
        model.predict(paths)
    assert list(caught.value.faults) == [0, 2, 3, 4, 6]
    assert all(paths[place].name in fault for place, fault in caught.value.faults.items())
    with pytest.raises(InputsError) as caught:
        model.predict([good, paths[2], good, good * np.inf])
    assert list(caught.value.faults) == [1, 3]


EMPTY = np.zeros((0, 12), np.float32)


def test_an_empty_bag_gets_no_label(model):
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.raises(InputsError, match="bag 1 is empty"):
            method([TEST[0][0], EMPTY])
    with pytest.raises(InputsError, match="empty"):
        model.attributions(EMPTY)
    assert model.score([EMPTY, EMPTY], ["sick", "well"]) == 0
    assert not model.transform([EMPTY]).any()


def test_a_stray_empty_bag_teaches_nothing(model):
    with pytest.warns(UserWarning, match="bag 80 is empty"):
        with_stray = BagClassifier(model.encoder_, standardize=model.standardizer_).fit(
            [*TRAIN[0], EMPTY], [*TRAIN[1], "sick"]
        )
    expected = lt.LinearSVM(with_stray.classifier_.C_).fit(model.transform(TRAIN[0]), TRAIN[1])
    close(with_stray.classifier_.intercept_, expected.intercept_, 1e-2)
    with pytest.raises(InputsError):
        with_stray.predict([EMPTY])


def test_empty_bags_that_are_a_class_get_its_label(tmp_path):
    lt.save(BagClassifier().fit([*TRAIN[0], *[EMPTY] * 20], [*TRAIN[1], *["void"] * 20]), tmp_path / "model")
    model = lt.load(tmp_path / "model")
    assert model.predict([EMPTY]).tolist() == ["void"]


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, lambda rows: lt.Bags.from_list([rows])])
def test_a_generator_may_fill_one_buffer(model, wrap):
    def refilled():
        buffer = np.empty_like(TEST[0][0])
        for bag in TEST[0]:
            buffer[:] = bag
            yield wrap(buffer)

    close(model.decision_function(refilled()), model.decision_function(TEST[0]))


@pytest.mark.parametrize("blank", [BagClassifier(), lt.BagEncoder(lt.VLAD(12, 2))], ids=str)
def test_data_frames_are_matched_by_their_columns_names(blank, tmp_path):
    names = list("abcdefghijkl")
    frames = [pd.DataFrame(bag, columns=names) for bag in TRAIN[0]]
    shuffled = [frame[np.roll(names, place)] for place, frame in enumerate(frames)]
    lt.save(clone(blank).fit(shuffled, TRAIN[1]), tmp_path / "model")
    model = lt.load(tmp_path / "model")
    expected = clone(blank).fit(*TRAIN).transform(TRAIN[0])
    close(model.transform(shuffled[1:]), expected[1:])
    close(model.transform(TRAIN[0]), expected)
    with pytest.raises(ValueError, match=r"bag 0.*'c'.*'z'"):
        model.transform([frames[0].rename(columns={"c": "z"})])


def test_classes_that_lie_far_apart_are_told_apart():
    rng = np.random.default_rng(0)
    labels = np.arange(90) % 2
    bags = list(rng.normal(size=(90, 30, 16)) + 10 * rng.normal(size=(2, 1, 16))[labels])
    assert BagClassifier().fit(bags[:30], labels[:30]).score(bags[30:], labels[30:]) == 1
