import csv
import shutil

import pytest

import lasc_torch as lt
from tests.cli.helpers import facts, lasc, refusal, write_table

SMALL = ("--backbone", "sift", "--n-subspaces", 4, "--subspace-dim", 4)


@pytest.fixture
def photos(stripes, tmp_path):
    return shutil.copytree(stripes / "train", tmp_path / "photos")


@pytest.fixture
def index(photos, tmp_path):
    built = facts("index", "build", photos, "-o", tmp_path / "index", *SMALL)
    assert (built["images"], built["code_size"]) == (18, 16)
    return tmp_path / "index"


def test_add_search_and_remove(index, photos, stripes, tmp_path):
    assert facts("index", "add", index, photos, stripes / "test")["added"] == 9
    query = stripes / "test/flat/1.png"
    found = facts("index", "search", index, query, "-k", 3, "--csv", tmp_path / "found.csv")
    assert found[0] == {"query": str(query), "rank": 1, "match": str(query), "score": pytest.approx(1, 1e-3)}
    with (tmp_path / "found.csv").open(encoding="utf-8-sig") as file:
        assert [row["match"] for row in csv.DictReader(file)] == [row["match"] for row in found]

    assert facts("index", "remove", index, stripes / "test")["images"] == 18
    lines = lasc("index", "search", index, query, "--top", 50).stdout.splitlines()
    assert sorted(line.split("\t")[2] for line in lines) == sorted(map(str, photos.glob("*/*")))
    lasc("index", "remove", index, photos)
    assert "holds no images" in refusal("index", "search", index, query)


def test_class_folders_and_a_table_give_the_same_figures(index, photos, tmp_path):
    paths, labels = lt.class_folders(photos)
    true_rows = [[row for row in range(18) if labels[row] == labels[own] and row != own] for own in range(18)]
    expected = pytest.approx({"queries": 18, "images": 18} | lt.load(index).evaluate(paths, true_rows))
    assert facts("index", "evaluate", index, photos) == expected

    pairs = [(paths[own].relative_to(tmp_path), paths[row]) for own in range(18) for row in true_rows[own]]
    table = write_table(tmp_path / "truth.csv", ("query", "match"), pairs)
    outputs = ("--csv", tmp_path / "rows.csv", "--report", tmp_path / "page.html")
    assert facts("index", "evaluate", index, photos, "--truth", table, *outputs) == expected
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 19
    assert 'class="badge good"' in (tmp_path / "page.html").read_text()
    assert str(tmp_path) not in (tmp_path / "page.html").read_text()


def test_the_report_keeps_names_as_text_and_outlives_the_files(index, photos, tmp_path):
    query = shutil.copy(photos / "flat/0.png", tmp_path / '<b onclick="x">.png')
    (photos / "flat/0.png").unlink()
    lasc("index", "search", index, query, "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<b onclick" not in page
    assert "&lt;b onclick" in page
    assert (page.count('<img src="data:image/jpeg'), page.count("cannot be read")) == (5, 1)


def test_refusals(index, model, photos, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no images in" in refusal("index", "add", index, tmp_path / "empty")
    assert "lasc index build" in refusal("index", "search", model, photos)
    assert "files that are no index" in refusal("index", "build", photos, "-o", photos, *SMALL)
    assert "--truth" in refusal("index", "evaluate", index, photos / "flat")
    assert "not in the index" in refusal("index", "remove", index, tmp_path / "empty")
    assert "empty path" in refusal("index", "remove", index, "")
    (photos / "broken.png").write_text("no image")
    assert "--skip-unreadable" in refusal("index", "add", index, photos)
    assert facts("index", "add", index, photos, "--skip-unreadable")["added"] == 0
