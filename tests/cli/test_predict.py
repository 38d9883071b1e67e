import csv
import shutil

import numpy as np
import pytest

import lasc_torch as lt
from tests.cli.helpers import SMALL, facts, lasc, refusal, write_table
from tests.helpers import ROOT, close

RELEASED = ROOT / "tests/release/0.1.0/image_classifier.safetensors"


def test_no_new_flag_gives_no_new_key(model, stripes):
    assert list(facts("predict", model, stripes / "test")[0]) == ["path", "label"]


def test_probabilities_and_the_likeliest_labels_are_the_models(model, stripes):
    rows = facts("predict", model, stripes / "test", "--top", 5)
    loaded = lt.load(model)
    expected = loaded.predict_proba([row["path"] for row in rows])
    for row, probabilities in zip(rows, expected, strict=True):
        order = np.argsort(-probabilities)
        assert [row["label"], row["label_2"], row["label_3"]] == loaded.classes_[order].tolist()
        close([row["probability"], row["probability_2"], row["probability_3"]], probabilities[order])
        assert "label_4" not in row
    lines = lasc("predict", model, stripes / "test", "--probabilities").stdout.splitlines()
    close([float(line.split("\t")[2]) for line in lines], expected.max(1), 1e-3)


def test_two_classes_and_a_given_cost_have_probabilities(stripes, tmp_path):
    data = shutil.copytree(stripes / "train", tmp_path / "data", ignore=shutil.ignore_patterns("slanted"))
    lasc("fit", data, "-o", tmp_path / "model", *SMALL, "-C", 10)
    for row in facts("predict", tmp_path / "model", data, "--top", 2):
        assert row["path"].split("/")[-2] == row["label"] != row["label_2"]
        assert row["probability"] + row["probability_2"] == pytest.approx(1)


def test_names_stay_text_in_a_csv(stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stripes / "train", tmp_path / "data"))
    shutil.move("flat", "=1+1")
    lasc("fit", ".", "-o", tmp_path / "model", *SMALL)
    lasc("predict", tmp_path / "model", "=1+1/0.png", "--csv", tmp_path / "rows.csv")
    header, row = csv.reader((tmp_path / "rows.csv").read_text().splitlines())
    assert header == ["path", "label", "probability"]
    assert row[:2] == ["./=1+1/0.png", "'=1+1"]


def test_a_released_model_has_labels_but_asks_for_a_refit_for_probabilities(stripes, tmp_path):
    image = stripes / "test/flat/0.png"
    assert "fit it again" in refusal("predict", RELEASED, image, "--top", 2)
    lasc("predict", RELEASED, image, "--csv", tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text().splitlines()[0] == "path,label"


def test_a_table_gives_the_paths_in_its_order(model, stripes, tmp_path):
    paths = [stripes / "test/upright/0.png", stripes / "test/flat/1.png"]
    table = write_table(tmp_path / "new.csv", ["path"], [[path] for path in paths])
    assert [row["label"] for row in facts("predict", model, table)] == ["upright", "flat"]


def test_a_model_fitted_on_a_matrix_answers_with_its_rows(stripes, tmp_path):
    paths, labels = lt.class_folders(stripes / "train")
    matrix = np.array([[label != "flat", label != "upright"] for label in labels]).astype(int)
    lt.save(lt.ImageClassifier(lt.DenseSIFT((4,)), lt.LASC(128, 4, 8)).fit(paths, matrix), tmp_path / "model")
    assert lasc("predict", tmp_path / "model", paths[0]).stdout == f"{paths[0]}\t[0, 1]\n"


def test_stray_files_from_a_shells_star_are_skipped(model, stripes, tmp_path):
    image = stripes / "test/flat/0.png"
    strays = [write_table(tmp_path / "labels.csv", ["path"], [[image]]), tmp_path / "codes.npy"]
    np.save(strays[1], np.eye(2))
    result = lasc("predict", model, *strays, image, "--skip-unreadable")
    assert result.stdout == f"{image}\tflat\n"
    assert "labels.csv" in result.stderr


def test_a_label_that_is_a_float_is_not_rounded(model, stripes, tmp_path):
    numbered = lt.load(model)
    numbered.classifier_.classes_ = np.array([123456.0, 123457.0, 123458.0])
    lt.save(numbered, tmp_path / "model")
    image = stripes / "test/slanted/0.png"
    assert lasc("predict", tmp_path / "model", image).stdout == f"{image}\t123457.0\n"
