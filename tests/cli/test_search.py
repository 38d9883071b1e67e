import csv
import os
import shutil

import pytest
from PIL import ImageOps

import lasc_torch as lt
from tests.cli.helpers import facts, lasc, refusal, write_table
from tests.tasks.search.pictures import decoded, leaves, write_leaves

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


def test_add_counts_its_own_images_and_not_another_writers(index, stripes, monkeypatch):
    opened = lt.load(index)
    lasc("index", "add", index, stripes / "test/flat")
    monkeypatch.setattr("lasc_torch.cli.search._open", lambda *_: opened)
    added = facts("index", "add", index, *write_leaves(index.with_name("more"), range(2)))
    assert (added["added"], added["images"]) == (2, 23)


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


def test_rerank_min_score_and_a_match_that_is_gone(index, photos, tmp_path):
    query = shutil.copy(photos / "flat/0.png", tmp_path)
    scores = lt.load(index).search([query], rerank=0)[0][0]
    assert [row["score"] for row in facts("index", "search", index, query, "--rerank", 0)] == pytest.approx(
        scores
    )
    (photos / "flat/0.png").unlink()
    result = lasc("index", "search", index, query, "--min-score", 0.9, "--report", tmp_path / "page.html")
    assert result.stdout.split("\t")[2:] == [str(photos / "flat/0.png"), "1", "missing: the file is gone\n"]
    assert (tmp_path / "page.html").read_text().count("<figure") == 2
    lasc("index", "sync", index)
    outputs = ("--csv", tmp_path / "none.csv", "--report", tmp_path / "page.html")
    assert facts("index", "search", index, query, "--min-score", 0.9, *outputs) == []
    assert (tmp_path / "none.csv").read_text() == "query,rank,match,score\n"


def test_sync_follows_the_folders_that_were_given(index, photos, tmp_path):
    lasc(
        "index",
        "add",
        index,
        write_leaves(tmp_path / "more", [0])[0].parent,
        *write_leaves(tmp_path / "loose", [1]),
    )
    for folder, seed in (("photos/new", 2), ("more", 3), ("loose", 4)):
        write_leaves(tmp_path / folder, [seed])
    (photos / "flat").rename(photos / "level")
    (photos / "level/0.png").unlink()
    leaves(5).save(tmp_path / "more/000.png")
    counts = {"index": str(index), "added": 2, "changed": 1, "renamed": 5, "removed": 1, "images": 21}
    assert facts("index", "sync", index) == counts
    (photos / "broken.png").write_text("no image")
    write_leaves(photos, [6])
    assert "--skip-unreadable" in refusal("index", "sync", index, photos)
    assert facts("index", "sync", index, "--skip-unreadable")["images"] == 22
    for folder in ("", tmp_path / "absent"):
        assert "nothing was changed" in refusal("index", "sync", index, folder)


def test_duplicates_come_in_groups_with_the_best_copy_first(tmp_path):
    paths = write_leaves(tmp_path / "photos", range(5), 160)
    lasc("index", "build", paths[0].parent, "-o", tmp_path / "index", *SMALL)
    outputs = ("--csv", tmp_path / "rows.csv", "--report", tmp_path / "page.html")
    assert facts("index", "duplicates", tmp_path / "index", *outputs) == []
    copies = [paths[0].with_name(name) for name in ("0 small.png", "0 <b>.jpg")]
    leaves(3, 160).resize((130, 130)).save(copies[0])
    leaves(3, 160).save(copies[1], quality=30)
    lasc("index", "sync", tmp_path / "index")
    rows = facts("index", "duplicates", tmp_path / "index", *outputs)
    expected = [(1, 1, str(paths[3]), 160), (1, 2, str(copies[1]), 160), (1, 3, str(copies[0]), 130)]
    assert [(row["group"], row["rank"], row["path"], row["width"]) for row in rows] == expected
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<img"), "0 &lt;b&gt;.jpg" in page, str(tmp_path) in page) == (3, True, False)
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 4
    assert len(list(paths[0].parent.iterdir())) == 7
    ImageOps.expand(leaves(3, 160), (0, 0, 0, 20)).save(paths[0].with_name("with a bar.png"))
    for age, path in enumerate([paths[3], *copies], 1):
        os.utime(path, (1e9 - age * 1e6,) * 2)
    lasc("index", "sync", tmp_path / "index")
    assert [row["height"] for row in facts("index", "duplicates", tmp_path / "index")] == [160, 180, 160, 130]


def test_duplicates_ends_in_an_error_if_it_had_to_leave_a_file_out(tmp_path):
    paths = write_leaves(tmp_path / "photos", range(3))
    for path in paths[:2]:
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    lasc("index", "build", paths[0].parent, "-o", tmp_path / "index", *SMALL)
    paths[0].unlink()
    message = refusal("index", "duplicates", tmp_path / "index", "--csv", tmp_path / "rows.csv")
    assert all(part in message for part in (str(paths[0]), "--skip-unreadable"))
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 3
    assert facts("index", "duplicates", tmp_path / "index", "--skip-unreadable")[0]["path"] == str(paths[1])


def test_an_add_that_skips_bad_files_decodes_none_that_is_held(tmp_path):
    paths = write_leaves(tmp_path / "photos", range(5))
    lasc("index", "build", *paths[:3], "-o", tmp_path / "index", *SMALL)
    paths[4].write_bytes(paths[4].read_bytes()[:200])
    with decoded() as names:
        assert facts("index", "add", tmp_path / "index", paths[0].parent, "--skip-unreadable")["added"] == 1
    assert set(names) == {"003.png", "004.png"}
    assert "none of the files" in refusal("index", "add", tmp_path / "index", paths[4], "--skip-unreadable")


def test_positions_and_a_radius_are_a_truth(index, photos, tmp_path):
    paths, labels = lt.class_folders(photos)
    rows = [
        (path, 10 * sorted(set(labels)).index(label), int(path.stem))
        for path, label in zip(paths, labels, strict=True)
    ]
    table = write_table(tmp_path / "positions.csv", ("image", "x", "y"), rows)
    by_class = facts("index", "evaluate", index, photos)
    assert facts("index", "evaluate", index, photos, "--truth", table, "--radius", 5) == by_class
    assert "--truth" in refusal("index", "evaluate", index, photos, "--radius", 5)
