"""Groups and parts are found alike in tables of paths, of instances and of features."""

import numpy as np
import pandas as pd
import pytest

from lasc_torch.data.inputs import read_labelled
from lasc_torch.data.tables.labelled import read_labelled_table
from lasc_torch.data.tables.roles import Columns

pytestmark = pytest.mark.filterwarnings("error")

ROWS = np.arange(48)
NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(48, 3)), columns=list("abc"))
LABELS = np.array(["cat", "dog"])[ROWS // 4 % 2]
PATIENTS = ROWS // 4


@pytest.fixture(params=["paths", "instances", "features", "labels"])
def groups(request, tmp_path):
    """The groups of 48 samples with these further columns, of which none may become a feature."""
    file = tmp_path / "table.csv"

    def groups(further, **flags):
        frame = pd.DataFrame({"label": LABELS} | further)
        columns = Columns(**flags)
        if request.param == "paths":
            (tmp_path / "0.png").touch()
            frame.assign(path=[f"{row}.png" for row in ROWS]).to_csv(file, index=False)
            return read_labelled(file, columns).groups
        if request.param == "instances":
            pd.concat([frame.join(NOISE).assign(bag=ROWS)] * 2).to_csv(file, index=False)
            samples = read_labelled(file, columns)
            assert samples.inputs[0].shape == (2, 3)
            return samples.groups
        np.save(tmp_path / "x.npy", NOISE)
        (frame if request.param == "labels" else frame.join(NOISE)).to_csv(file, index=False)
        table = read_labelled_table(tmp_path / "x.npy" if request.param == "labels" else file, file, columns)
        assert table.features.shape == (48, 3)
        return table.groups

    return groups


def _texts(values):
    return list(map(str, values))


@pytest.mark.parametrize("name", ["case_id", "patient", "PatientID", "Subject No", "group", "plant_id"])
@pytest.mark.parametrize("cells", [PATIENTS, np.char.add("p", PATIENTS.astype(str))])
def test_an_owner_is_found_by_its_header(name, cells, groups):
    assert groups({name: cells}) == _texts(cells)
    assert groups({name: cells}, group="none") is None


def test_the_coarsest_of_nested_columns_is_taken(groups):
    further = {"slide_id": ROWS // 2, "patient": PATIENTS, "scanner_id": ROWS % 2, "tile_id": ROWS % 16}
    assert groups(further) == _texts(PATIENTS)


def test_columns_that_do_not_nest_are_refused_until_one_is_named(groups):
    further = {"patient": PATIENTS, "donor": ROWS % 5}
    with pytest.raises(ValueError, match=r"donor.*patient.*--group-column"):
        groups(further)
    assert groups(further, group="patient") == _texts(PATIENTS)


@pytest.mark.parametrize(
    "further",
    [{"case_id": ROWS}, {"patient": 7}, {"scanner_id": ROWS % 3}, {"group": np.char.add(LABELS, "s")}],
)
def test_what_makes_no_groups(further, groups):
    assert groups(further) is None


def test_an_id_of_the_class_makes_no_groups(groups):
    assert groups({"label": PATIENTS.astype(str), "species_id": PATIENTS + 100}) is None


def test_one_patient_in_two_spellings_is_one_and_a_blank_is_refused(groups):
    cells = [f"{'pP'[row % 2]}{row // 4}" for row in ROWS]
    assert len(set(groups({"patient": cells}))) == 12
    with pytest.raises(ValueError, match=r"row 48 .*patient.*--group-column none"):
        groups({"patient": [*cells[:-1], ""]})


@pytest.mark.parametrize("header", ["", "path,label,who\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_rows_that_end_in_patient_1(header, separator, tmp_path):
    (tmp_path / "0.png").touch()
    text = header + "".join(f"{row}.png,{LABELS[row]},patient {row // 4}\n" for row in ROWS)
    (tmp_path / "t.csv").write_text(text.replace(",", separator))
    samples = read_labelled(tmp_path / "t.csv", Columns())
    assert (samples.labels, samples.groups) == (list(LABELS), [f"patient {each}" for each in PATIENTS])


class _Fitted:
    _takes_bags = False
    classes_ = np.array(["cat", "dog"])


@pytest.fixture
def parts(tmp_path):
    """The rows that `fit` takes or, with a model, that `evaluate` takes."""
    (tmp_path / "0.png").touch()

    def parts(further, model=None, **flags):
        frame = pd.DataFrame({"file": [f"{row}.png" for row in ROWS], "kind": LABELS} | further)
        frame.to_csv(tmp_path / "t.csv", index=False)
        return [int(path.stem) for path in read_labelled(tmp_path / "t.csv", Columns(**flags), model).inputs]

    return parts


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [("part", "train", "test"), ("set", "Training", "val"), ("is_train", 1, 0), ("is_valid", False, True)],
)
def test_fitting_and_measuring_each_take_their_part(name, train, test, parts):
    further = {name: np.where(ROWS < 32, train, test)}
    assert parts(further) == list(range(32))
    assert parts(further, _Fitted()) == list(range(32, 48))
    assert parts(further, parts=("all",)) == list(ROWS)


@pytest.mark.parametrize("further", [{"is_valid": ROWS > 2}, {"checked": np.where(ROWS > 2, "valid", "")}])
def test_valid_in_its_other_sense_divides_nothing(further, parts):
    assert parts(further, label="kind") == list(ROWS)


def test_parts_can_be_named(parts):
    further = {"split": np.repeat(["train", "valid", "test"], 16)}
    assert parts(further, _Fitted()) == list(range(32, 48))
    assert parts(further, _Fitted(), parts=("val",)) == list(range(16, 32))
    assert parts(further, parts=("train", "val")) == list(range(32))
    assert parts({"split": ROWS // 16}, parts=("1",)) == list(range(16, 32))


def test_the_test_part_needs_no_labels_for_a_fit(parts):
    further = {"kind": np.where(ROWS < 32, LABELS, ""), "split": np.where(ROWS < 32, "train", "test")}
    assert parts(further) == list(range(32))
    with pytest.raises(ValueError, match="row 33 has no label"):
        parts(further, _Fitted())


@pytest.mark.parametrize(
    ("further", "message"),
    [
        ({"split": np.repeat(["train", "trian", "test"], 16)}, "'trian'.*--split"),
        ({"split": ROWS % 3}, "--split"),
        ({"a": ["train", "test"] * 24, "b": ["test", "train"] * 24}, "a, b.*--split all"),
        ({"split": ["train", "test"] * 24, "patient": PATIENTS}, "patient '0'.*--group-column none"),
        ({"split": ["train", "test"] * 24, "file": "0.png"}, "two parts"),
    ],
)
def test_parts_in_doubt_are_refused(further, message, parts):
    with pytest.raises(ValueError, match=message):
        parts(further, _Fitted())
