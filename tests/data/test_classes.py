"""Every kind of table splits and compares labels alike."""

import numpy as np
import pandas as pd
import pytest

from lasc_torch.data.inputs import read_labelled
from lasc_torch.data.tables.labelled import read_labelled_table
from lasc_torch.data.tables.roles import Columns

pytestmark = pytest.mark.filterwarnings("error")

NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 3)), columns=list("abc"))


@pytest.fixture(params=["paths", "instances", "features", "labels"])
def read(request, tmp_path):
    """The labels of a table of that kind, whose six rows have three labels twice over."""
    file = tmp_path / "table.csv"

    def read(cells, **flags):
        labels = pd.DataFrame({"label": cells * 2})
        columns = Columns(**flags)
        if request.param == "paths":
            (tmp_path / "0.png").touch()
            labels.assign(path=[f"{i}.png" for i in range(6)]).to_csv(file, index=False)
            return read_labelled(file, columns).labels[:3]
        if request.param == "instances":
            NOISE.join(labels).assign(bag=range(6)).to_csv(file, index=False)
            return read_labelled(file, columns).labels[:3]
        if request.param == "features":
            NOISE.join(labels).to_csv(file, index=False)
            return read_labelled_table(file, None, columns).labels[:3].tolist()
        np.save(tmp_path / "x.npy", NOISE)
        labels.to_csv(file, index=False)
        return read_labelled_table(tmp_path / "x.npy", file, columns).labels[:3].tolist()

    read.takes_several = request.param in ("paths", "instances")
    return read


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "A", "b"],
        ["Paris, Texas", "Paris", "Texas"],
        ["cat dog", "cat", "dog"],
        ["0.0", "1.0", "2.0"],
        ["None", "NA", "mild"],
        ["target", "clutter", "007"],
    ],
)
def test_ordinary_labels_stay_as_they_are(cells, read):
    assert read(cells) == cells


def test_a_whole_number_is_one_class_however_it_is_written(read):
    assert read(["1.0", "1", "2"]) == ["1", "1", "2"]


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["cat", "CAT", "dog"], "'cat' and 'CAT'"),
        (["7", "007", "8"], "'7' and '007'"),
        (["cat", "#N/A", "dog"], "#N/A"),
        (["cat", "NaN", "dog"], "NaN"),
        (["1", "NA", "2"], "NA"),
        (["0.75", "1.75", "2"], "0.75"),
    ],
)
def test_doubtful_labels_are_refused_until_they_are_called_exact(cells, named, read):
    with pytest.raises(ValueError, match=f"{named}.*--exact-labels"):
        read(cells)
    assert read(cells, exact_labels=True) == cells


@pytest.mark.parametrize("cell", ["cat;dog", "cat | dog", "['cat', 'dog']"])
def test_several_labels_in_a_cell(cell, read):
    if read.takes_several:
        assert read([cell, "cat", "dog"]) == [["cat", "dog"], ["cat"], ["dog"]]
    else:
        with pytest.raises(ValueError, match=r"2 labels.*--exact-labels"):
            read([cell, "cat", "dog"])
