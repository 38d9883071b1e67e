"""Whatever `fit` accepts, `save` can write."""

import datetime
import os
from collections import deque
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import compose, decomposition, feature_selection, manifold, preprocessing, random_projection
from sklearn.cluster import FeatureAgglomeration
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import lasc_torch as lt
from tests.helpers import close, small_classifier

Y = np.arange(40) % 2
X = np.random.default_rng(0).random((40, 20)) + 0.3 * Y[:, None]


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(model):
        lt.save(model, tmp_path / "model")
        return lt.load(tmp_path / "model")

    return saved_and_loaded


@pytest.mark.parametrize(
    "settings",
    [
        {"C": range(1, 4)},
        {"C": pd.Series([1.0, 10.0])},
        {"C": deque([1, 10])},
        {"C": np.array([1, 10], ">i2")},
        {"tol": np.longdouble(0.01), "max_iter": np.int32(50)},
        {"class_weight": {np.int64(0): np.float32(2)}},
        {"random_state": np.random.RandomState(0), "device": torch.device("cpu")},
        {"random_state": np.random},
    ],
    ids=lambda settings: type(next(iter(settings.values()))).__name__,
)
def test_settings(settings, again):
    model = lt.LinearSVM(**settings).fit(X, Y)
    loaded = again(model)
    loaded.set_params(device=model.device)
    assert (loaded.decision_function(X) == model.decision_function(X)).all()
    assert (list(np.ravel(loaded.C)), loaded.class_weight) == (list(np.ravel(model.C)), model.class_weight)
    assert loaded.fit(X, Y).score(X, Y) > 0.9


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        np.array([1, 2], "timedelta64[s]"),
        np.array([0, 1], ">i4"),
        np.array([False, True]),
        np.array(["a", "\udcff"], object),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels(classes, again):
    model = lt.LinearSVM(class_weight={classes[0]: 2}).fit(X, classes[Y])
    loaded = again(model)
    assert loaded.class_weight == model.class_weight
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "value",
    [
        b"\xff",
        datetime.date(2020, 1, 2),
        datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
        datetime.timedelta(1, 2, 3),
        Fraction(1, 3),
        {("a", 1), ("b", 2)},
        torch.device("cpu"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values_come_back_equal(value, again):
    model = lt.PCA(2).fit(X)
    model.note_ = np.fromiter([value, (1, 2)], object)
    assert again(model).note_.tolist() == [value, (1, 2)]


def test_a_reducer_goes_on_giving_frames(again):
    frame = pd.DataFrame(X).add_prefix("x")
    model = lt.PCA(2).set_output(transform="pandas").fit(frame)
    pd.testing.assert_frame_equal(again(model).transform(frame), model.transform(frame))


@pytest.mark.parametrize(
    "reducer",
    [
        decomposition.KernelPCA(3, kernel="rbf"),
        LinearDiscriminantAnalysis(),
        manifold.Isomap(),
        FeatureAgglomeration(),
        random_projection.SparseRandomProjection(3, random_state=0),
        feature_selection.SelectKBest(feature_selection.chi2, k=3),
        feature_selection.SelectFromModel(LinearSVC()),
        preprocessing.FunctionTransformer(np.sqrt),
        make_union(preprocessing.StandardScaler(), lt.PCA(2)),
        compose.make_column_transformer((decomposition.PCA(2), slice(5)), remainder="passthrough"),
    ],
    ids=lambda reducer: type(reducer).__name__,
)
def test_scikit_learn_s_transformers(reducer, again):
    model = make_pipeline(reducer, lt.LinearSVM()).fit(X, Y)
    for loaded in (again(model), again(model).fit(X, Y)):
        assert type(loaded[0]) is type(reducer)
        close(loaded.decision_function(X + 0.1), model.decision_function(X + 0.1), 1e-2)


def test_a_classifier_with_a_reducer_of_scikit_learn_s(stripes, again):
    paths, labels = lt.class_folders(stripes / "train")
    model = small_classifier(reducer=decomposition.PCA(4)).fit(paths, labels)
    close(again(model).decision_function(paths), model.decision_function(paths), 1e-4)


@pytest.mark.parametrize("function", [lambda rows: rows, np.nan_to_num], ids=["lambda", "unlisted"])
def test_code_is_refused_by_its_place(function, again):
    with pytest.raises(TypeError, match=r"func\b.*pickle"):
        again(make_pipeline(preprocessing.FunctionTransformer(function), lt.LinearSVM()).fit(X, Y))


def test_a_file_names_no_cache_to_unpickle(again, tmp_path):
    assert again(FeatureAgglomeration(memory=str(tmp_path / "cache")).fit(X)).memory is None


def test_a_path_that_is_not_utf_8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    model = lt.PCA(2).fit(X)
    lt.save(model, folder / folder.name)
    assert (lt.load(folder / folder.name).transform(X) == model.transform(X)).all()
