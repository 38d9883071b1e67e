import csv
import re
import shutil

import pytest

import lasc_torch as lt
from tests.cli.helpers import SMALL, facts, lasc, refusal, write_table
from tests.helpers import ROOT


@pytest.fixture(scope="module")
def mislabelled(stripes, tmp_path_factory):
    """The test images, with a flat one among the upright, under a name that is markup."""
    folder = shutil.copytree(stripes / "test", tmp_path_factory.mktemp("mislabelled") / "test")
    (folder / "flat/0.png").rename(folder / "upright/<img src=x onerror=alert(1)>.png")
    return folder


def test_classes_confusion_and_mistakes(model, mislabelled, tmp_path):
    found = facts("evaluate", model, mislabelled, "--csv", tmp_path / "rows.csv")
    assert found["interval_95"][0] < found["accuracy"] == 8 / 9 < found["interval_95"][1]
    assert found["confusion_matrix"] == [[2, 0, 0], [0, 3, 0], [1, 0, 3]]
    assert [(row["recall"], row["precision"]) for row in found["classes"]] == [(1, 2 / 3), (1, 1), (0.75, 1)]
    (mistake,) = found["mistakes"]
    assert (mistake["truth"], mistake["label"]) == ("upright", "flat")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert len(rows) == 9
    assert [row["path"] for row in rows if row["right"] == "False"] == [mistake["path"]]


def test_the_plain_output_begins_with_the_released_lines(model, mislabelled):
    printed = lasc("evaluate", model, mislabelled).stdout
    names = [line.rsplit(maxsplit=1)[0] for line in printed.splitlines()[:4]]
    assert names == ["accuracy", "mean class accuracy", "macro f1", "images"]
    assert " 3 1 . 3  upright\n" in printed
    assert "onerror" in printed


def test_the_report_stands_alone_and_its_names_stay_text(model, mislabelled, tmp_path):
    lasc("evaluate", model, mislabelled, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "88.9%" in page
    assert "&lt;img src=x onerror=alert(1)&gt;.png" in page
    sources = re.findall(r"<img[^>]*? src=(.{16})", page)
    assert sources == ['"data:image/jpeg', '"data:image/jpeg', '"data:image/png;']


def test_a_released_model_gets_a_report_without_probabilities(mislabelled, tmp_path):
    data = shutil.copytree(mislabelled, tmp_path / "data", ignore=shutil.ignore_patterns("slanted"))
    released = ROOT / "tests/release/0.1.0/image_classifier.safetensors"
    found = facts("evaluate", released, data, "--report", tmp_path / "report.html")
    assert "calibration_error" not in found
    assert list(found["mistakes"][0]) == ["path", "truth", "label"]
    assert "taken for" in (tmp_path / "report.html").read_text()


def test_a_class_with_no_images_has_no_recall(model, stripes, tmp_path):
    data = shutil.copytree(stripes / "test", tmp_path / "data", ignore=shutil.ignore_patterns("flat"))
    found = facts("evaluate", model, data, "--report", tmp_path / "report.html")
    assert found["classes"][0] == {
        "class": "flat",
        "images": 0,
        "recall": None,
        "precision": None,
        "f1": None,
    }
    assert found["mean_class_accuracy"] == 1
    (data / "slanted").rename(data / "wavy")
    assert "knows no class 'wavy'" in refusal("evaluate", model, data)


def test_several_labels_to_an_image(model, stripes, tmp_path):
    tags = {"flat": "down", "slanted": "across;down", "upright": "across"}
    tables = {}
    for part in ("train", "test"):
        rows = [(path, tags[label]) for path, label in zip(*lt.class_folders(stripes / part), strict=True)]
        tables[part] = write_table(tmp_path / f"{part}.csv", ["path", "label"], rows)
    tagger = tmp_path / "model"
    assert facts("fit", tables["train"], "-o", tagger, *SMALL, "--cv", 2)["cv_mean_average_precision"] > 0.9
    assert facts("evaluate", tagger, tables["test"])["accuracy"] == 1
    (row,) = facts("predict", tagger, stripes / "test/slanted/0.png", "--top", 1)
    assert row["label"] == ["across", "down"]
    assert row["probability_1"] == max(row["probability"]) > 0.5

    tables["test"].write_text(tables["test"].read_text().replace("across;down", "down", 1))
    found = facts("evaluate", tagger, tables["test"], "--report", tmp_path / "report.html")
    assert [(row["truth"], row["label"]) for row in found["mistakes"]] == [(["down"], ["across", "down"])]
    assert "across, down" in (tmp_path / "report.html").read_text()

    both = write_table(tmp_path / "both.csv", ["path", "label"], [(rows[0][0], "flat;upright")])
    assert "gives exactly one" in refusal("evaluate", model, both)
    assert "give a table" in refusal("evaluate", tagger, stripes / "test")
