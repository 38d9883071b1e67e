import numpy as np
import pytest

import lasc_torch as lt
from lasc_torch.data.samples import Samples
from lasc_torch.tasks.classify import images as image_classifier
from lasc_torch.tasks.classify.cross_validation import cross_validate, held_out_rows
from tests.helpers import small_classifier


@pytest.mark.parametrize("seed", range(4))
def test_folds_keep_groups_whole_and_classes_even(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=200)
    truth = np.eye(3, dtype=bool)[groups % 3]
    folds = held_out_rows(truth, list(map(str, groups)), 5, seed)
    assert sorted(row for rows in folds for row in rows) == list(range(200))
    assert sum(len(set(groups[rows])) for rows in folds) == len(set(groups))
    assert all(truth[rows].any(0).all() for rows in folds)


def test_no_held_out_image_reaches_a_dictionary(stripes, monkeypatch):
    paths, labels = lt.class_folders(stripes / "train")
    fitted_on = []
    fit_dictionaries = image_classifier.fit_dictionaries

    def recording(encoder, source, **options):
        fitted_on.append(set(source.images))
        return fit_dictionaries(encoder, source, **options)

    monkeypatch.setattr(image_classifier, "fit_dictionaries", recording)
    found = cross_validate(small_classifier(), Samples(paths, paths, False, labels), 2, seed=0)
    assert fitted_on == [set(paths) - {paths[row] for row in rows} for rows in found.folds]


def test_a_class_that_lies_in_one_group_counts_as_wrong(stripes):
    paths, labels = lt.class_folders(stripes / "train")
    groups = ["one" if label == "flat" else str(row) for row, label in enumerate(labels)]
    samples = Samples(paths, paths, False, labels, groups)
    with pytest.warns(UserWarning, match="'flat'"):
        found = cross_validate(small_classifier(), samples, 2, seed=0)
    assert [row["recall"] for row in found.evaluation.by_class()] == [0, 1, 1]
    with pytest.raises(ValueError, match="leaves one class"):
        cross_validate(small_classifier(), samples.subset(range(12)), 2, seed=0)
