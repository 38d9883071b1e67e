import pytest

from lasc_torch.data.tables.instances import is_instance_table
from lasc_torch.data.tables.paths import read_path_table
from lasc_torch.data.tables.roles import Columns

pytestmark = pytest.mark.filterwarnings("error")

FILES = ["pics/a b.jpg", "pics/caf\u00e9.png", "pics/c.tif"]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "pics").mkdir()
    for name in FILES:
        (tmp_path / name).touch()

    def read(text, with_labels=True, **columns):
        (tmp_path / "table.csv").write_text(text.format(*FILES, root=tmp_path), "utf-8")
        assert not is_instance_table(tmp_path / "table.csv")
        table = read_path_table(tmp_path / "table.csv", Columns(**columns), with_labels=with_labels)
        assert table.inputs == [tmp_path / name for name in FILES]
        return table

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,label\n{0},NA\n{1},007\n{2},caf\u00e9 noir\n",
        "{0},NA\n{1},007\n{2},caf\u00e9 noir",
        "Exported,today\nscan,kind\n{0},NA\n{1},007\n{2},caf\u00e9 noir",
        "\ufeffMy photos\r\n\r\nKind;Bild;\r\nNA;{0};\r\n;;\r\n007;{1};\r\ncafe\u0301\u00a0noir ;{2};\r\n",
        ",file,kind\n0,{root}/{0},NA\n1,{1},007\n2,{2},caf\u00e9 noir\n",
        "pics\\a b.jpg\tNA\npics\\cafe\u0301.png\t007\n{2}\tcaf\u00e9 noir\n",
        "age,Label,image,mask\n3,NA,{0},{2}\n4,007,{1},{2}\n5,caf\u00e9 noir,{2},{2}\n",
    ],
)
def test_tables_as_people_save_them(text, read):
    table = read(text)
    assert (table.labels, table.groups) == (["NA", "007", "caf\u00e9 noir"], None)


@pytest.mark.parametrize(
    "text",
    [
        "{0},cat;dog\n{1},dog\n{2},\n",
        "path;labels\n{0};cat | dog\n{1};dog\n{2};\n",
        "path,labels\n{0},\"['cat', 'dog']\"\n{1},['dog']\n{2},[]\n",
        "path,cat,dog\n{0},1,1\n{1},0,1\n{2},0,0\n",
    ],
)
def test_several_labels_to_an_image(text, read):
    assert read(text).labels == [["cat", "dog"], ["dog"], []]


def test_a_file_in_several_rows_has_all_their_labels(read):
    assert read("{0},cat\n{1},dog\n{0},dog\n{2},cat\n").labels == [["cat", "dog"], ["dog"], ["cat"]]
    assert read("{0},cat\n{1},dog\n{0},cat\n{2},cat\n").labels == ["cat", "dog", "cat"]


def test_one_file_with_two_labels_among_many_with_one_is_refused(tmp_path):
    (tmp_path / "0.png").touch()
    (tmp_path / "t.csv").write_text("".join(f"{i}.png,cat\n" for i in range(40)) + "7.png,dog\n")
    with pytest.raises(ValueError, match=r"7\.png.*'cat'.*'dog'"):
        read_path_table(tmp_path / "t.csv", Columns())


@pytest.mark.parametrize("above", ["", "file,kind\n", "Pets\npath,label\n"])
@pytest.mark.parametrize("cell", ["pics/lost.jp", "lost_1", "lost.jpg", ""])
def test_a_faulty_first_row_is_no_title(above, cell, tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    (file := tmp_path / "t.csv").write_text(f"{above}{cell},cat\na.png,cat\nb.png,dog\n")
    if cell:
        assert read_path_table(file, Columns()).inputs[0] == tmp_path / cell
    else:
        with pytest.raises(ValueError, match="row 1 has no path"):
            read_path_table(file, Columns())


def test_a_header_may_be_one_of_its_labels(read):
    assert read("scan,tumor\n{0},tumor\n{1},normal\n{2},tumor\n").labels == ["tumor", "normal", "tumor"]


def test_columns_are_chosen_by_name_or_number(read):
    text = "scan,ward,grade\n{0},p1,low\n{1},p1,high\n{2},p2,low\n"
    with pytest.raises(ValueError, match=r"ward, grade.*--label-column"):
        read(text)
    assert read(text, label=3).groups is None
    assert read(text, with_labels=False).labels is None
    for table in (read(text, group="Ward"), read(text.replace("ward", "group"))):
        assert (table.labels, table.groups) == (["low", "high", "low"], ["p1", "p1", "p2"])
    assert read("{0}\n{1}\n{2}\n").labels is None
    assert read("path,age,label\n{0},3,\n{1},4,\n{2},3,\n").labels is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{0},cat\n{1},\n{2},dog\n", "row 2 has no label"),
        ("path,labels\n{0},cat\n{1},cat,dog\n", "more cells than the header"),
        ("{0},cat\n,dog\n", "row 2 has no path"),
        ("a b.jpg,cat\n", r"no file that exists, such as .*a b\.jpg; .* relative to the table"),
        ("{0},{1},cat\n", "--path-column"),
        ("path,label,group\n{0},cat,1\n{0},dog,2\n{1},dog,1\n", "two groups"),
        ("{0},cat,p1\n{1},dog,p2\n{2},dog,p3\n", "--label-column"),
    ],
)
def test_faults_are_named(text, message, read):
    with pytest.raises(ValueError, match=rf"table\.csv: .*{message}"):
        read(text)
