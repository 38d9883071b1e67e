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
    for text in ("", "query,match", "0.jpg,9.jpg", "0,0\n1,1"):
        with pytest.raises(ValueError, match="pairs no query"):
            read(text)
    with pytest.warns(UserWarning, match=r"9\.jpg"):
        assert read("0.jpg,0.jpg,9.jpg") == [{0}, set()]
    with pytest.warns(UserWarning, match="1 of its queries"):
        assert read("0.jpg,0.jpg\n7.jpg,1.jpg") == [{0}, set()]


def test_a_class_is_a_folder_below_the_shared_one_and_no_image_matches_itself():
    names = ["/dog/cat/a.jpg", "/dog/cat/dog/b.jpg", "/dog/dog/c.jpg", "/dog/bird/d.jpg"]
    assert truth_from_classes(["/dog/cat/a.jpg", "/new/dog/e.jpg"], ["cat", "dog"], names) == [{1}, {2}]
    with pytest.raises(ValueError, match="--truth"):
        truth_from_classes(["/new/fish/f.jpg"], ["fish"], names)
