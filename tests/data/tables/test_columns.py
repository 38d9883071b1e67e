"""Noise sorted by class, saved beside columns that would predict the class. Only the noise may be read."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from tests.data.tables.test_labelled import read_pair

pytestmark = pytest.mark.filterwarnings("error")

NOISE = np.random.default_rng(0).normal(size=(60, 4)).round(4).astype(np.float32)
CLASSES = np.arange(60) // 20
NAMES = np.array(["cat", "dog", "average"])[CLASSES]
LINES = "\n".join(NAMES)
FRAME = pd.DataFrame(NOISE, columns=list("abcd"))


@pytest.fixture
def read(tmp_path):
    def read(table, labels=LINES, labels_name="y.csv", **options):
        (tmp_path / "x.csv").write_text(table)
        if labels is not None:
            (tmp_path / labels_name).write_text(labels)
        return read_pair(tmp_path / "x.csv", labels and tmp_path / labels_name, **options)

    return read


def _csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def _assert_noise(result, labels=NAMES, rows=slice(None)):
    assert np.array_equal(result[0], NOISE[rows])
    assert result[1].tolist() == [str(label) for label in labels[rows]]


@pytest.mark.parametrize(
    "rows", [np.delete(np.arange(60), [3, 40]), np.random.default_rng(0).permutation(60)[:30]]
)
@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(NOISE)])
def test_pandas_index_is_left_out(frame, rows, read):
    _assert_noise(read(frame.iloc[rows].to_csv(), "\n".join(NAMES[rows])), rows=rows)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", np.arange(1001, 1061)),
        ("Unnamed: 0", np.arange(60)),
        ("patient_id", np.arange(60) // 4),
        ("SampleID", [f"s{i}" for i in range(60)]),
    ],
)
def test_ids_are_left_out_by_their_names(name, cells, read):
    table = _csv(FRAME.assign(**{name: cells}))
    _assert_noise(read(table))
    _assert_noise(read(table, ids=[name.upper()]))


def test_row_names_from_r(read):
    table = FRAME.set_index(FRAME.index + 1).to_csv(sep=" ", index_label=False)
    _assert_noise(read(table))


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (np.arange(1001, 1061), "numbers the rows"),
        (np.delete(np.arange(62), [3, 40]), "numbers the rows"),
        (np.random.default_rng(0).permutation(60), "numbers the rows"),
        (np.arange(60) % 20, "numbers the rows"),
        (CLASSES, "gives the label away"),
        (CLASSES == 0, "gives the label away"),
        (np.arange(60) ** 2 / 8, "sorted by class"),
        (-(np.arange(60) // 3), "sorted by class"),
        (np.array([0.5, -1.25, 7])[CLASSES], "gives the label away"),
    ],
)
def test_counts_and_copies_of_the_label_are_refused_until_settled(cells, reason, read):
    table = _csv(FRAME.assign(e=cells), header=False)
    with pytest.raises(ValueError, match=f"{reason}.*--id-columns 5"):
        read(table)
    _assert_noise(read(table, ids=["5"]))
    assert np.array_equal(read(table, ids=["none"])[0][:, 4], cells)


@pytest.mark.parametrize("name", ["time", "target"])
def test_a_time_or_a_target_is_refused_only_if_it_tells_the_class(name, read):
    rising = np.arange(60) ** 2 / 8
    rows = np.random.default_rng(0).permutation(60)
    with pytest.raises(ValueError, match=f"--id-columns {name}"):
        read(_csv(FRAME.assign(**{name: rising}).iloc[rows]), "\n".join(NAMES[rows]))
    features, _ = read(_csv(FRAME.assign(**{name: rising})), "\n".join(NAMES[rows]))
    assert np.array_equal(features[:, 4], rising)
    assert read(_csv(FRAME.assign(**{name: np.arange(60) % 2})))[0].shape == (60, 5)


def test_the_advice_that_keeps_a_column_still_leaves_out_the_index(read):
    table = FRAME.assign(e=np.arange(60) / 8).to_csv()
    with pytest.raises(ValueError, match=r"--id-columns 1,none$"):
        read(table)
    assert read(table, ids=["1", "none"])[0].shape == (60, 5)


def test_stored_matrices_are_checked_too(tmp_path):
    np.save(x := tmp_path / "x.npy", np.column_stack([np.arange(60), NOISE, CLASSES]))
    np.save(y := tmp_path / "y.npy", CLASSES)
    for ids in ([], [1], [6]):
        with pytest.raises(ValueError, match=r"--id-columns (1,6|6,1) "):
            read_pair(x, y, ids=ids)
    _assert_noise(read_pair(x, y, ids=[1, 6]), CLASSES)
    _assert_noise(read_pair(x, None, label=6, ids=[1]), CLASSES.astype(float))


@pytest.mark.parametrize("name", ["iris", "wine", "digits", "breast_cancer"])
def test_real_features_raise_no_doubt(name, read):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    features, labels = read(_csv(frame), None)
    assert np.array_equal(features, frame.to_numpy(np.float32)[:, :-1])
    assert labels.tolist() == frame["target"].astype(str).tolist()


def test_one_file_holds_features_and_labels(read):
    _assert_noise(read(_csv(FRAME.assign(Label=NAMES)), None))
    _assert_noise(read(_csv(pd.DataFrame(NOISE).assign(label=CLASSES)), None), CLASSES)
    _assert_noise(read(_csv(FRAME.assign(kind=NAMES), header=False), None, label=5))
    padded = np.char.zfill(CLASSES.astype(str), 3)
    spectra = pd.DataFrame(NOISE, columns=[400.5, 401, 401.5, 402]).assign(kind=padded, file="a.jpg")
    table = _csv(spectra, sep=";", decimal=",")
    _assert_noise(read(table, None, label="kind", ids=["file"]), padded)
    with pytest.raises(ValueError, match=r"kinds.*a, b, c, d, kind"):
        read(_csv(FRAME.assign(kind=NAMES)), None, label="kinds")
    with pytest.raises(ValueError, match=r"--label-column.*--labels"):
        read(_csv(FRAME), None)


def test_labels_are_matched_to_rows_by_a_shared_id(read):
    ids = [f"{i:04}" for i in range(60)]
    labels = pd.DataFrame({"id": ids, "kind": NAMES}).sample(frac=1, random_state=0)
    table = _csv(FRAME.assign(id=ids))
    _assert_noise(read(table, _csv(labels), ids=["id"]))
    with pytest.raises(ValueError, match=r"label.* id "):
        read(table, _csv(labels[1:]), ids=["id"])


def test_labels_are_matched_to_rows_by_pandas_index(read):
    shuffled = pd.Series(NAMES, name="kind").sample(frac=1, random_state=0)
    _assert_noise(read(FRAME.to_csv(), shuffled.to_csv()))
    _assert_noise(read(FRAME[5:].to_csv(), shuffled.to_csv()), rows=slice(5, None))
    _assert_noise(read(FRAME[5:].to_csv(), pd.Series(NAMES[5:]).to_csv()), rows=slice(5, None))
    with pytest.raises(ValueError, match="index '0'"):
        read(FRAME[:50].to_csv(), shuffled.drop(0).to_csv())


def test_the_finest_shared_id_matches_the_labels(read):
    ids = pd.DataFrame({"patient_id": np.arange(60) // 30, "scan_id": np.arange(60)})
    labels = ids.assign(label=NAMES).iloc[np.r_[29:-1:-1, 30:60]]
    _assert_noise(read(_csv(ids.join(FRAME)), _csv(labels)))


def test_pandas_headers_above_labels(read):
    _assert_noise(read(_csv(FRAME), _csv(pd.Series(NAMES))))
    _assert_noise(read(_csv(FRAME), pd.Series(CLASSES).to_csv()), CLASSES)
    _assert_noise(read(_csv(FRAME), _csv(pd.Series(CLASSES))), CLASSES)


@pytest.mark.parametrize(
    ("last_row", "labels"),
    [
        (",".join(f"{total:.2f}" for total in NOISE.sum(0)), "\n".join(NAMES)),
        (",".join(f"{total:.2f}" for total in NOISE.sum(0)), "\n".join([*NAMES, "Total"])),
        ("Mean,0.1,0.2,0.3", "\n".join(NAMES)),
    ],
)
def test_a_row_of_totals_is_left_out(last_row, labels, read):
    with pytest.warns(UserWarning, match="row 61 sums up"):
        _assert_noise(read(_csv(FRAME) + last_row, labels))


def test_a_row_of_totals_beside_labels(read):
    with pytest.warns(UserWarning, match="row 6[12] sums up"):
        _assert_noise(read(_csv(FRAME.assign(label=NAMES)) + "1,2,3,4,TOTAL\n1,2,3,4,Mean:\n", None))


@pytest.mark.parametrize("name", ["y.csv", "y.txt"])
@pytest.mark.parametrize("header", [[], ["label"]])
@pytest.mark.parametrize("row", [7, 59])
def test_a_blank_label_is_named(name, header, row, read):
    lines = [*header, *np.where(np.arange(60) == row, "", NAMES)]
    with pytest.raises(ValueError, match=f"line {len(header) + row + 1} "):
        read(_csv(FRAME), "\n".join(lines) + "\n", name)


def test_pandas_header_cannot_hide_a_blank_label(read):
    labels = pd.Series(CLASSES, dtype="Int64").mask(np.arange(60) == 30)
    with pytest.raises(ValueError, match="line 32 is blank"):
        read(_csv(FRAME), _csv(labels))


def test_a_blank_label_in_one_file_is_named(read):
    with pytest.raises(ValueError, match=r"row 8 .*column label"):
        read(_csv(FRAME.assign(label=np.where(np.arange(60) == 7, None, NAMES))), None)


def test_a_list_of_paths_is_labelled_as_fit_labels_folders(read):
    def read_paths(pattern, **options):
        paths = [pattern.format(name=name, split=split, light=light) for name, split, light in rows]
        return read(_csv(FRAME), "\n".join(paths), "codes.paths.txt", **options)

    light = np.array(["day", "night"] * 30)
    rows = list(zip(NAMES, ["train", "test"] * 30, light, strict=True))
    _assert_noise(read_paths("/data/{split}/{name}/1.jpg"))
    _assert_noise(read_paths("data/{name}/{light}/1.jpg"))
    _assert_noise(read_paths("{name}/{light}/1.jpg", label=1))
    _assert_noise(read_paths("data/{name}/{light}/1.jpg", label="2"), light)
