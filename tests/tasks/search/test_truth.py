import pytest

from lasc_torch.tasks.search.truth import truth_from_classes, truth_from_table


@pytest.fixture
def read(tmp_path):
    queries = [tmp_path / "night" / name for name in ("0.jpg", "1.jpg")]
    names = [str(tmp_path / name) for name in ("day/0.jpg", "day/1.jpg", "day/2.jpg", "dusk/2.jpg")]

    def read(text):
        (tmp_path / "truth.csv").write_text(text.format(root=tmp_path))
        return truth_from_table(tmp_path / "truth.csv", queries, names)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "query,match\nnight/0.jpg,day/0.jpg\nnight/0.jpg,day/1.jpg\n\nnight/1.jpg,dusk/2.jpg\n",
        "0.jpg,0.jpg,1.jpg\r\n1.jpg,dusk\\2.jpg\r\n",
        "\ufeffMatches\tmetres\tQuery\n0.jpg; 1.jpg\t4.5\t0.jpg\n{root}/dusk/2.jpg\t2.0\t{root}/night/1.jpg",
        "from;to\n0.jpg;0.jpg;1.jpg\n1.jpg;dusk/2.jpg;",
    ],
)
def test_forms_of_a_table(read, text):
    assert read(text) == [{0, 1}, {3}]


def test_a_late_row_may_have_more_matches_than_any_before_it(read):
    assert read("1.jpg,dusk/2.jpg\n" * 100 + "0.jpg,0.jpg,1.jpg\n") == [{0, 1}, {3}]


def test_what_a_table_gets_wrong_is_said(read):
    with pytest.raises(ValueError, match=r"day.*dusk"):
        read("0.jpg,2.jpg")
    for text in ("", "query,match"):
        with pytest.raises(ValueError, match="pairs no query"):
            read(text)
    for text in ("0.jpg,0.jpg,9.jpg", "9.jpg,1.jpg\n0.jpg,0.jpg", "query,match\n9.jp,9.jp\n0.jpg,0.jpg"):
        with pytest.raises(ValueError, match=r"9\.jp"):
            read(text)
    for mark in ("", "n/a", "7"):
        with pytest.raises(ValueError, match="row 2 has no mark"):
            read(f"query,match,x\n0.jpg,0.jpg,1\n1.jpg,1.jpg,{mark}\n")


@pytest.mark.parametrize(
    ("header", "no", "yes"),
    [
        ("", 0, 1),
        ("query,match,correct\n", 0.0, 1.0),
        ("Pairs\n\nquery,image,match\n", False, True),
        ("query,match,relevance\n", 0, 3),
    ],
)
def test_a_pair_marked_0_is_no_match(read, header, no, yes):
    rows = f"0.jpg,1.jpg,{no}\n0.jpg,0.jpg,{yes}\n1.jpg,1.jpg,{yes}\n1.jpg,0.jpg,{no}\n"
    assert read(header + rows) == [{0}, {1}]


@pytest.mark.parametrize("stored", ["caf\u00e9.JPG", "cafe\u0301.JPG"])
@pytest.mark.parametrize("cell", ["caf\u00e9.JPG", "cafe\u0301.jpg", "DAY\\caf\u00e9.jpg", "caf\u00e9"])
def test_a_name_matches_however_it_is_spelt(stored, cell, tmp_path):
    (file := tmp_path / "truth.csv").write_text(f"q.jpg,{cell}\nq.jpg,A.jpg", "utf-8")
    names = [f"/pics/day/{name}" for name in ("a.jpg", "A.jpg", stored)]
    assert truth_from_table(file, [tmp_path / "q.jpg"], names) == [{1, 2}]


def test_a_table_may_serve_more_queries_than_are_given(read, tmp_path):
    (tmp_path / "other.jpg").touch()
    assert read("other.jpg,1.jpg\n0.jpg,0.jpg") == [{0}, set()]


def test_a_class_is_a_folder_below_the_shared_one_and_no_image_matches_itself():
    names = ["/dog/cat/a.jpg", "/dog/cat/dog/b.jpg", "/dog/dog/c.jpg", "/dog/bird/d.jpg"]
    assert truth_from_classes(["/dog/cat/a.jpg", "/new/dog/e.jpg"], ["cat", "dog"], names) == [{1}, {2}]
    with pytest.raises(ValueError, match="--truth"):
        truth_from_classes(["/new/fish/f.jpg"], ["fish"], names)
