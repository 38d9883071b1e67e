"""One bad file among many: the others get their answers, its row is marked, and the command fails."""

import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import lasc_torch as lt
from tests.cli.helpers import facts, lasc
from tests.helpers import close

INDEX = ("--backbone", "sift", "--n-subspaces", 4, "--subspace-dim", 4)


@pytest.fixture
def photos(stripes, tmp_path):
    """The test images, with one that is no image and one whose pixels are cut short among them."""
    folder = shutil.copytree(stripes / "test", tmp_path / "photos")
    (folder / "flat/0a.png").write_text("no image")
    whole = (folder / "upright/1.png").read_bytes()
    (folder / "upright/1a.png").write_bytes(whole[: len(whole) // 2])
    return folder


def _failing(*arguments):
    result = lasc(*arguments, "--json", code=1)
    assert all(word in result.stderr for word in ("0a.png", "1a.png", "--skip-unreadable"))
    return json.loads(result.stdout)


def _assert_marked(rows, name, answer, expected):
    marked = [row for row in rows if "error" in row]
    assert [(os.path.basename(row[name]), row[answer]) for row in marked] == [
        ("0a.png", None),
        ("1a.png", None),
    ]
    assert [row[name] for row in rows] == sorted(row[name] for row in rows)
    assert [row[answer] for row in rows if row not in marked] == [row[answer] for row in expected]


def test_predict(model, photos, stripes, tmp_path):
    rows = _failing("predict", model, photos, "--csv", tmp_path / "rows.csv")
    _assert_marked(rows, "path", "label", facts("predict", model, stripes / "test"))
    with (tmp_path / "rows.csv").open() as file:
        assert [bool(row["error"]) for row in csv.DictReader(file)] == ["error" in row for row in rows]
    assert len(facts("predict", model, photos, "--skip-unreadable")) == len(rows) - 2


def test_a_black_image_gets_no_label(model, stripes, tmp_path):
    Image.new("L", (64, 64)).save(tmp_path / "black.png")
    arguments = ("predict", model, tmp_path / "black.png", stripes / "test/flat/0.png", "--json")
    assert [row["label"] for row in json.loads(lasc(*arguments, code=1).stdout)] == [None, "flat"]
    assert [row["label"] for row in json.loads(lasc(*arguments, "--skip-unreadable").stdout)] == ["flat"]


def test_evaluate(model, photos, stripes):
    assert (
        _failing("evaluate", model, photos)["classes"]
        == facts("evaluate", model, stripes / "test")["classes"]
    )


def test_encode(model, photos, tmp_path):
    assert _failing("encode", model, photos, "-o", tmp_path / "codes.npy")["images"] == 9
    paths = (tmp_path / "codes.paths.txt").read_text().splitlines()
    close(np.load(tmp_path / "codes.npy"), lt.load(model).transform(paths))


def test_an_index(photos, stripes, tmp_path):
    index = tmp_path / "index"
    lasc("index", "build", stripes / "train", "-o", index, *INDEX)
    expected = facts("index", "search", index, stripes / "test", "-k", 2)
    _assert_marked(_failing("index", "search", index, photos, "-k", 2), "query", "match", expected)
    assert _failing("index", "evaluate", index, photos) == facts("index", "evaluate", index, stripes / "test")
    lasc("index", "add", index, photos / "flat/0.png")
    assert _failing("index", "add", index, photos)["added"] == 8
    assert len(lt.load(index).names_) == 18 + 9


def test_a_detector(photos, stripes, tmp_path):
    detector = lt.AnomalyDetector(lt.DenseSIFT((4,))).fit(lt.class_folders(stripes / "train")[0])
    lt.save(detector, model := tmp_path / "detector")
    expected = facts("anomaly", "score", model, stripes / "test")
    _assert_marked(_failing("anomaly", "score", model, photos), "path", "verdict", expected)


@pytest.mark.slow
def test_files_are_written_though_nobody_reads_the_output(model, photos, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    outputs = ["--report", tmp_path / "page.html", "--csv", tmp_path / "rows.csv"]
    command = [sys.executable, "-m", "lasc_torch", "evaluate", model, photos, "--skip-unreadable", *outputs]
    subprocess.run(command, stdout=writer, stderr=writer, check=False)
    os.close(writer)
    assert (tmp_path / "page.html").read_text().rstrip().endswith("</html>")
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 1 + 9


def test_the_flag_that_a_refusal_names_gets_the_answer(stripes, tmp_path):
    paths = lt.class_folders(stripes / "train")[0]
    lt.save(lt.AnomalyDetector(lt.DenseSIFT((4,))).fit(paths), tmp_path / "detector")
    lasc("index", "build", stripes / "train", "-o", tmp_path / "index", *INDEX)
    Image.fromarray(np.asarray(Image.open(paths[0]).convert("L"), np.uint16) * 16).save(tmp_path / "12.png")
    for command in (("anomaly", "score", tmp_path / "detector"), ("index", "search", tmp_path / "index")):
        assert "--value-range" in lasc(*command, tmp_path / "12.png", code=1).stderr
        found = facts(*command, tmp_path / "12.png", "--value-range", "0,4080")
        assert found[0]["score"] == pytest.approx(facts(*command, paths[0])[0]["score"], abs=0.01)
