import numpy as np
import pytest
import scipy.io

from lasc_torch.data.tables.labelled import read_labelled_table
from lasc_torch.data.tables.roles import Columns

FEATURES = np.array([[1.5, -2, 0], [0.25, 3e-5, 4], [7, 8, 9.125], [2, 2, 2]], np.float32)
CLEAN = "1.5,-2,0\n0.25,3e-5,4\n7,8,9.125\n2,2,2\n"
LABELS = "NA\nNA\nblue whale\nblue whale\n"


def read_pair(features, labels=None, **columns):
    table = read_labelled_table(features, labels, Columns(**columns))
    return table.features, table.labels


def _read(folder, table=CLEAN, labels=LABELS, labels_name="labels.txt"):
    for name, text in (("table.csv", table), (labels_name, labels)):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_pair(folder / "table.csv", folder / labels_name)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  ").replace("\n", " \n"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "My features, 2024\n\na,b,c\n" + CLEAN,
        "0,1,2\n" + CLEAN,
        CLEAN.replace("\n", ",\n").replace(",", ",\t"),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
        "sep=;\na;b;c\nmm;kg;s\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n\n,,,\n"),
    ],
)
def test_tables_as_people_save_them(table, tmp_path):
    assert (_read(tmp_path, table)[0] == FEATURES).all()


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("labels.txt", "\ufeffclass\r\n" + LABELS.replace("\n", " \r\n\r\n")),
        ("labels.csv", 'class,\n"NA",\nNA,\n,\nblue whale,\nblue whale,'),
        ("codes.paths.txt", "x/NA/1.jpg\nx/NA/2.jpg\nC:\\blue whale\\1.jpg\nblue whale/2.jpg\n"),
    ],
)
def test_labels_as_people_save_them(name, labels, tmp_path):
    assert _read(tmp_path, labels=labels, labels_name=name)[1].tolist() == LABELS.splitlines()


@pytest.mark.parametrize("header", ["a,b", "0,1"])
def test_below_a_header_a_counting_row_is_data(header, tmp_path):
    assert _read(tmp_path, f"{header}\n0,1\n0,1\n1,1\n1,0\n")[0].tolist() == [[0, 1], [0, 1], [1, 1], [1, 0]]


def test_labels_that_look_alike_are_one_class(tmp_path):
    labels = "caf\u00e9\ncafe\u0301\nblue\u00a0whale\nblue whale\n"
    assert _read(tmp_path, labels=labels)[1].tolist() == ["caf\u00e9"] * 2 + ["blue whale"] * 2


def test_binary_files(tmp_path):
    labels = np.array([2, 2, 1, 1])
    scipy.io.savemat(tmp_path / "res101.mat", {"features": FEATURES.T, "labels": labels[:, None]})
    np.savez(tmp_path / "both.npz", X=FEATURES, y=labels)
    np.save(tmp_path / "x.npy", FEATURES.astype(float))
    np.save(tmp_path / "y.npy", labels)
    for features, names in (("res101.mat", None), ("both.npz", None), ("x.npy", tmp_path / "y.npy")):
        table, read = read_pair(tmp_path / features, names)
        assert (table == FEATURES).all()
        assert read.tolist() == ["2", "2", "1", "1"]
    np.save(tmp_path / "x.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"x\.npy"):
        read_pair(tmp_path / "x.npy", tmp_path / "y.npy")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"table": CLEAN.replace("7,8,", "7,")}, "table.csv: row 3 is too short"),
        ({"table": CLEAN.replace("7,8,", "7,8,1,")}, "table.csv: .* line 3"),
        ({"table": CLEAN.replace("8", "NaN")}, "table.csv: row 3 .* NaN"),
        ({"table": CLEAN.replace("8", "#N/A")}, "row 3, column 2 holds '#N/A'"),
        ({"table": "".join(f"{i},{row}\n" for i, row in enumerate(CLEAN.split()))}, "numbers the rows"),
        ({"table": "1,234;5\n2,345;6\n3;7\n4;8\n"}, "decimal comma or a thousands comma"),
        ({"table": CLEAN.encode("utf-16")}, "table.csv: it is not UTF-8"),
        ({"table": ""}, "table.csv: no row"),
        ({"labels": LABELS + "NA\n"}, "labels.txt has 5 labels, but .*table.csv has 4 rows"),
        ({"labels": "a\na\na\nb\n"}, "labels.txt: the class 'b' has one row"),
        ({"labels": "1,a\n2,a\n3,b\n4,b\n", "labels_name": "labels.csv"}, "2 columns"),
    ],
)
def test_faults_are_named(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        _read(tmp_path, **changes)


def test_awa2_s_own_labels(data, tmp_path):
    np.savetxt(table := tmp_path / "AwA2-features.txt", np.random.default_rng(0).random((37_322, 3)))
    features, labels = read_pair(table, next((data / "awa2").rglob("AwA2-labels.txt")))
    assert (features.shape, len(set(labels))) == ((37_322, 3), 50)


@pytest.mark.parametrize("above", ["", "a,b,c,kind\n", "Whales\n\na,b,c,kind\n"])
@pytest.mark.parametrize(
    "row", ["1.5,x,y,cat", "x,y,z,cat", "#N/A,n/a,?,eel", ",,,cat", "1.5", "1.5;2;3;cat", "1mm,2mm,3mm,eel"]
)
def test_a_faulty_first_row_is_refused_as_a_later_one_is(above, row, tmp_path):
    sound = "1.5,2,3,cat\n4,5.5,6,dog\n7,8,9.5,dog\n0,0.5,0,cat\n" * 2
    (tmp_path / "x.csv").write_text(f"{above}{row}\n{sound}")
    with pytest.raises(ValueError, match=r"row 1\b"):
        read_pair(tmp_path / "x.csv", label="4")


def test_a_square_matlab_matrix_is_refused_unless_both_readings_agree(tmp_path):
    square = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    scipy.io.savemat(file := tmp_path / "x.mat", {"features": square, "labels": [1, 1, 2, 2]})
    with pytest.raises(ValueError, match=r"x\.mat.*square"):
        read_pair(file)
    scipy.io.savemat(file, {"features": square + square.T, "labels": [1, 1, 2, 2]})
    assert np.array_equal(read_pair(file)[0], square + square.T)
