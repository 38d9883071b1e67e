"""Every command on twelve bits in 16-bit files, with no flag."""

import base64
import io
import re
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import lasc_torch as lt
from tests.cli.helpers import SMALL, facts, lasc, refusal
from tests.helpers import close


@pytest.fixture(scope="module")
def deep(stripes, tmp_path_factory):
    root = tmp_path_factory.mktemp("deep")
    for path in stripes.rglob("*.png"):
        (copy := root / path.relative_to(stripes)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.array(Image.open(path)) * np.uint16(4)).save(copy)
    return root


@pytest.fixture(scope="module")
def deep_model(deep, tmp_path_factory):
    lasc("fit", deep / "train", "-o", (path := tmp_path_factory.mktemp("fitted") / "model"), *SMALL)
    return path


def test_fit_learns_the_range_and_so_does_a_fit_on_another_s_dictionary(deep_model, model, deep, tmp_path):
    lasc("fit", deep / "train", "-o", tmp_path / "second", "--dictionary", model)
    for path in (deep_model, tmp_path / "second"):
        assert facts("evaluate", path, deep / "test")["accuracy"] == 1
        assert 700 < facts("info", path)["value_range"][1] <= 1020
    assert "--value-range" in refusal("predict", model, deep / "test")
    assert facts("evaluate", model, deep / "test", "--value-range", "0,1020")["accuracy"] == 1


@pytest.mark.slow
def test_the_exported_file_takes_the_stored_values(deep_model, deep, tmp_path):
    file = tmp_path / "model.onnx"
    told = facts("export", deep_model, "-o", file, "--image-size", "56,64", "--check", deep / "test/flat")
    assert "uint16" in told["input"]
    paths = lt.class_folders(deep / "test")[0][::3]
    images = np.stack([[np.array(Image.open(path))] * 3 for path in paths])
    (scores,) = onnxruntime.InferenceSession(file).run(["scores"], {"images": images})
    close(scores, lt.load(deep_model).decision_function(paths), 5e-3)


def test_a_report_shows_what_the_model_sees(deep, tmp_path):
    lt.save(lt.ImageIndex(lt.DenseSIFT((4,))).fit(lt.class_folders(deep / "train")[0]), tmp_path / "index")
    lasc("index", "search", tmp_path / "index", deep / "test/flat", "--report", tmp_path / "report.html")
    encoded = re.search(r"base64,([\w+/=]+)", (tmp_path / "report.html").read_text())[1]
    assert np.mean(Image.open(io.BytesIO(base64.b64decode(encoded)))) > 80


def test_a_run_learns_the_range_from_its_training_images(deep, stripes, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('[features]\nbin_sizes = [4]\n[[method]]\nname = "a"\nsize = 4\nsubspace_dim = 8\n')
    assert facts("run", config, "--data", deep, "--out", tmp_path / "out")["mean_class_accuracy"] > 0.99
    mixed = tmp_path / "mixed"
    shutil.copytree(stripes / "train", mixed / "train")
    shutil.copytree(deep / "test", mixed / "test")
    assert "--value-range" in refusal("run", config, "--data", mixed, "--out", tmp_path / "other")
