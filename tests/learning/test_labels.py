import numpy as np
import pandas as pd
import pytest
import torch

import lasc_torch as lt
from lasc_torch.learning.labels import accuracy_score

ROWS = np.repeat(np.eye(3), 4, 0)
NUMBERS = np.repeat([0, 1, 2], 4)
NAMES = NUMBERS.astype(str)


@pytest.mark.parametrize(
    ("fitted_on", "scored_with"),
    [
        (NAMES, NUMBERS),
        (NAMES, torch.tensor(NUMBERS)),
        (NAMES.astype(object), NUMBERS.astype(float)),
        (NUMBERS, NAMES.tolist()),
        (NUMBERS, NAMES.astype(object)),
        (NUMBERS > 0, (NUMBERS > 0).astype(str)),
        (ROWS, NUMBERS),
        (ROWS, ROWS[:, :2]),
        (ROWS, [{name} for name in NAMES]),
        (NUMBERS, ROWS),
    ],
)
def test_labels_of_another_type_or_form_are_refused(fitted_on, scored_with):
    with pytest.raises(ValueError, match="in fit"):
        lt.LinearSVM().fit(ROWS, fitted_on).score(ROWS, scored_with)


def test_equal_values_of_another_dtype_are_taken():
    assert lt.LinearSVM().fit(ROWS, NUMBERS).score(ROWS, NUMBERS.astype(np.float32)) == 1
    assert lt.LinearSVM().fit(ROWS, NAMES).score(ROWS, NAMES.astype(object)) == 1


def test_labels_that_share_nothing_with_the_classes_are_refused():
    with pytest.raises(ValueError, match="'Cat'"):
        accuracy_score(["cat"], ["Cat"], ["cat", "dog"])


@pytest.mark.parametrize("gap", [None, np.nan, np.float32("nan"), pd.NA])
@pytest.mark.parametrize(
    "container", [list, pd.Series, lambda y: np.array(y, object), lambda y: [{each} for each in y]]
)
def test_a_missing_label_is_no_class(gap, container):
    for estimator in (lt.LinearSVM(), lt.LDA()):
        with pytest.raises(ValueError, match="NaN"):
            estimator.fit(ROWS, container([*NAMES[:-1].tolist(), gap]))


@pytest.mark.parametrize("container", [list, torch.tensor, pd.Series, lambda y: [{each} for each in y]])
def test_measurements_are_no_classes(container):
    with pytest.raises(ValueError, match=r"0\.75"):
        lt.LinearSVM().fit(ROWS, container((NUMBERS + 0.75).tolist()))


@pytest.mark.parametrize("container", [list, lambda y: np.array(y, object)])
def test_a_whole_number_is_one_class_however_it_is_typed(container):
    labels = container([0, 0.0, np.int8(0), 0, 1, 1.0, 1, 1, 2, 2, 2.0, 2])
    assert lt.LinearSVM().fit(ROWS, labels).predict(ROWS).tolist() == NUMBERS.tolist()


def test_named_columns_in_another_order_are_refused():
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    for method in (lt.LinearSVM().fit(frame, NUMBERS).predict, lt.PCA(2).fit(frame).transform):
        with pytest.raises(ValueError, match="order"):
            method(frame[["c", "b", "a"]])


def test_mixed_labels_are_refused():
    with pytest.raises(ValueError, match="mix numbers and text"):
        lt.LinearSVM().fit(ROWS, np.array([*NAMES[:-1], 2], object))
    with pytest.raises(ValueError, match="mix numbers and text"):
        lt.LinearSVM().fit(ROWS, [*NAMES[:-1], 2])


@pytest.mark.parametrize("container", [list, set])
def test_several_names_a_sample(container):
    labels = [container(names) for names in (["dog"], ["dog", "cat"], []) for _ in range(4)]
    svm = lt.LinearSVM(10).fit(ROWS, labels)
    assert svm.classes_.tolist() == ["cat", "dog"]
    assert svm.predict(ROWS[::4]).tolist() == [[0, 1], [1, 1], [0, 0]]
    assert svm.score(ROWS, labels) == 1
    assert svm.score(ROWS[::4], [["dog"], ["cat", "dog"], ["emu"]]) == pytest.approx(2 / 3)
