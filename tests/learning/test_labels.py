import numpy as np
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


def test_labels_that_share_nothing_with_the_classes_warn():
    with pytest.warns(UserWarning, match="none of these labels"):
        assert accuracy_score(["cat"], ["Cat"], ["cat", "dog"]) == 0


def test_mixed_labels_are_refused():
    with pytest.raises(ValueError, match="mix numbers and text"):
        lt.LinearSVM().fit(ROWS, np.array([*NAMES[:-1], 2], object))


@pytest.mark.parametrize("container", [list, set])
def test_several_names_a_sample(container):
    labels = [container(names) for names in (["dog"], ["dog", "cat"], []) for _ in range(4)]
    svm = lt.LinearSVM(10).fit(ROWS, labels)
    assert svm.classes_.tolist() == ["cat", "dog"]
    assert svm.predict(ROWS[::4]).tolist() == [[0, 1], [1, 1], [0, 0]]
    assert svm.score(ROWS, labels) == 1
    assert svm.score(ROWS[::4], [["dog"], ["cat", "dog"], ["emu"]]) == pytest.approx(2 / 3)
