"""On labels that are noise, no validation finds anything: not by copies, by groups or through a reducer."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

import lasc_torch as lt
from lasc_torch.data.samples import Samples
from lasc_torch.tasks.classify.cross_validation import cross_validate
from tests.helpers import close, small_streams, smooth_images

LABELS = np.arange(40) % 2
THRICE = np.tile(np.arange(40), 3)


def _images(n, seed=0):
    return list(np.random.default_rng(seed).integers(256, size=(n, 32, 32), dtype=np.uint8))


def _bags(n, seed=0):
    return list(np.random.default_rng(seed).normal(size=(n, 5, 40)))


def _image_model(**more):
    return lt.ImageClassifier(lt.DenseSIFT((4,)), lt.LASC(128, 8, 8), **more)


def _samples(inputs, rows, groups=None):
    labels = LABELS[rows].astype(str).tolist()
    return Samples([inputs[row].copy() for row in rows], list(rows), inputs[0].ndim == 2, labels, groups)


def _confidence(model, inputs):
    return model.predict_proba(inputs).max(1).mean()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_copied_rows_validate_as_one_row_of_that_weight_does(is_sparse):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 300))
    x = (x > 1.5).astype(np.float32) if is_sparse else x
    copied = lt.LinearSVM((0.01, 0.1)).fit(x[THRICE], LABELS[THRICE])
    once = lt.LinearSVM((0.03, 0.3)).fit(x, LABELS)
    close(copied.cv_scores_, once.cv_scores_)
    close(copied.predict_proba(x), once.predict_proba(x), 0.02)


@pytest.mark.parametrize("patterns", [np.eye(30), np.indices((2,) * 4).reshape(4, -1).T], ids=len)
def test_rows_of_a_few_categories_are_no_copies(patterns):
    rng = np.random.default_rng(0)
    rates = 0.1 + 0.8 * patterns[:, : patterns.shape[1] // 3].sum(1)
    kinds = rng.integers(len(patterns), size=3000)
    svm = lt.LinearSVM(probability=True).fit(patterns[kinds], rng.random(3000) < rates[kinds])
    assert np.abs(svm.predict_proba(patterns)[:, 1] - rates).mean() < 0.04


def test_groups_that_share_a_copy_are_held_out_together():
    x = np.random.default_rng(0).normal(size=(40, 300))[THRICE]
    assert lt.LinearSVM((0.1, 1)).fit(x, LABELS[THRICE], groups=np.arange(120)).cv_scores_.max() < 0.7
    with pytest.raises(ValueError, match="copies"):
        lt.LinearSVM((0.1, 1)).fit(x, LABELS[THRICE], groups=np.arange(120) // 40)


def test_the_genetic_selector_validates_on_other_rows_and_other_groups():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 300))
    selector = lt.GeneticSelector(n_iter=1)
    close(selector.fit(x[THRICE], LABELS[THRICE]).history_, selector.fit(x, LABELS).history_)
    alike = x[THRICE] + 0.01 * rng.normal(size=(120, 300))
    assert selector.fit(alike, LABELS[THRICE]).history_[0, 1] > 0.9
    assert selector.fit(alike, LABELS[THRICE], groups=THRICE).history_[0, 1] < 0.7


@pytest.mark.parametrize(
    ("make", "model"), [(_images, _image_model()), (_bags, lt.BagClassifier())], ids=["images", "bags"]
)
def test_copies_give_no_confidence(make, model):
    _samples(make(40), THRICE).fit(model)
    assert model.classifier_.cv_scores_.max() < 0.75
    assert _confidence(model, make(50, seed=1)) < 0.65
    assert min(getattr(model, "validation_losses_", {"": 1}).values()) > 0.7


def test_copies_do_not_move_the_shares():
    images = smooth_images(12)
    labels = LABELS[:12]
    unlabelled = small_streams().fit(images)
    model = lt.ImageClassifier(unlabelled.features_, unlabelled.encoder_)
    expected = model.fit(images, labels).shares_
    assert model.fit([*images] * 8, np.tile(labels, 8)).shares_ == expected


@pytest.mark.parametrize(
    ("make", "model"), [(_images, _image_model()), (_bags, lt.BagClassifier())], ids=["images", "bags"]
)
@pytest.mark.parametrize("groups", [None, list(map(str, range(120)))], ids=["alone", "in groups"])
def test_cross_validation_counts_copies_once(make, model, groups):
    found = cross_validate(model, _samples(make(40), THRICE, groups), 2, seed=0)
    assert found.evaluation.samples.names == list(range(40))
    assert found.summary()["accuracy"] < 0.7


def test_cross_validation_sets_a_stray_blank_aside():
    bags = _bags(40)
    bags[7] = bags[7][:0]
    with pytest.warns(UserWarning, match="bag 7 "):
        found = cross_validate(lt.BagClassifier(), _samples(bags, np.arange(40)), 2, seed=0)
    assert found.evaluation.samples.names == [*range(7), *range(8, 40)]


@pytest.mark.parametrize(
    "reducer",
    [lt.LDA(), lt.LDA(shrinkage="auto"), SelectKBest(k=20), make_pipeline(PCA(50), lt.LDA())],
    ids=lambda reducer: type(reducer).__name__,
)
def test_a_reducer_that_sees_labels_gives_no_confidence(reducer):
    model = _image_model(reducer=reducer).fit(_images(100), np.arange(100) % 2)
    assert _confidence(model, _images(50, seed=1)) < 0.6


def test_a_reducer_that_sees_labels_leaves_a_rare_class_rare():
    model = _image_model(reducer=lt.LDA()).fit(_images(100), np.arange(100) % 10 == 0)
    assert model.predict_proba(_images(100, seed=1))[:, 1].mean() == pytest.approx(0.1, abs=0.04)


def test_a_reducer_that_sees_labels_keeps_the_confidence_that_is_due(stripes):
    model = _image_model(reducer=lt.LDA(shrinkage=0.5)).fit(*lt.class_folders(stripes / "train"))
    paths, labels = lt.class_folders(stripes / "test")
    assert model.score(paths, labels) == 1
    assert _confidence(model, paths) > 0.7


def test_bags_whose_columns_hold_the_same_numbers_in_other_rows_are_no_copies():
    rng = np.random.default_rng(0)
    bags = _bags(10)
    bags += [rng.permuted(bag, axis=0) for bag in bags] + [rng.permutation(bag) for bag in bags]
    found = cross_validate(lt.BagClassifier(), _samples(bags, np.arange(30)), 2, seed=0)
    assert found.evaluation.samples.names == list(range(20))
