import itertools
import re
import shutil

import numpy as np
import pytest
from sklearn.datasets import load_digits

import lasc_torch as lt
from lasc_torch._support import progress
from tests.cli.helpers import SMALL, facts, lasc
from tests.helpers import close


def test_demo():
    assert facts("demo")["accuracy"] > 0.97


def test_evaluate_predict_and_encode(model, stripes, tmp_path):
    found, (paths, labels) = facts("evaluate", model, stripes / "test"), lt.class_folders(stripes / "test")
    assert found["accuracy"] == found["mean_class_accuracy"] == 1
    assert lasc("predict", model, stripes / "test").stdout == "".join(map("{}\t{}\n".format, paths, labels))
    lasc("encode", model, stripes / "test", "-o", tmp_path / "codes.npy", "--float16")
    codes = np.load(tmp_path / "codes.npy")
    assert codes.dtype == np.float16
    close(codes, lt.load(model).transform((tmp_path / "codes.paths.txt").read_text().splitlines()), 1e-3)
    labels = ("--labels", tmp_path / "codes.paths.txt")
    study = facts("reduce", tmp_path / "codes.npy", *labels, "--methods=pca", "--sizes=2", "-o", tmp_path)
    assert [row["dimensions"] for row in study["results"]] == [codes.shape[1], 2]


@pytest.mark.parametrize(
    "encoder", ["fisher", "vlad", "llc", "super-vector", "sparse-coding", "bag-of-words"]
)
def test_every_encoder(encoder, stripes, tmp_path):
    small = ("--size", 8, "--bin-sizes", 4, "--pyramid", "1x1,2x1")
    lasc("fit", stripes / "train", "-o", tmp_path / "model", "--encoder", encoder, *small)
    assert facts("evaluate", tmp_path / "model", stripes / "test")["accuracy"] > 0.7


def test_a_backbone_by_name(stripes, tmp_path, data):
    deep = ("--backbone", "resnet18.a1_in1k", "--layer", "layer2", "--image-sizes", "48,64")
    lasc("fit", stripes / "train", "-o", tmp_path / "model", *deep)
    assert facts("evaluate", tmp_path / "model", stripes / "test")["accuracy"] == 1


def test_a_dictionary_alone_and_then_its_classifier(stripes, tmp_path):
    lasc("fit", stripes, "--unlabelled", "-o", tmp_path / "words", *SMALL, "-k", 2, "--no-whiten")
    assert "without labels" in lasc("predict", tmp_path / "words", stripes, code=1).stderr
    lasc("fit", stripes / "train", "--dictionary", tmp_path / "words", "-o", tmp_path / "model")
    first, second = (lt.load(tmp_path / name).encoder_ for name in ("words", "model"))
    assert (second.k, second.whiten) == (2, False)
    assert first.dictionary.bases.equal(second.dictionary.bases)


def test_skipping_keeps_rows_aligned_and_names_stay_text(stripes, tmp_path):
    data = shutil.copytree(stripes / "train", tmp_path / "data")
    for old, new in (("flat", "[red]"), ("slanted", "\x1b[2J")):
        (data / old).rename(data / new)
    (data / "[red]/0.png").write_text("?")
    assert "[red]/0.png" in lasc("fit", data, "-o", tmp_path / "model", code=1).stderr
    assert "Skipped" in lasc("fit", data, "-o", tmp_path / "model", *SMALL, "--skip-unreadable").stderr
    rows = facts("predict", tmp_path / "model", data, "--skip-unreadable")
    assert len(rows) == 17
    assert all(row["path"].split("/")[-2] == row["label"] for row in rows)
    printed = lasc("predict", tmp_path / "model", data, "--skip-unreadable").stdout
    assert "\t[red]\n" in printed
    assert "\t\\x1b[2J\n" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit {tmp}/absent -o {tmp}/m", "no folder"),
        ("fit {train}/flat -o {tmp}/m", "no class folders"),
        ("fit {train} -o {tmp}/absent/m", "create it first"),
        ("fit {train} -o {tmp}", "it is a folder"),
        ("fit {train} -o {tmp}/m --size 2", "k=3 is more than"),
        ("fit {train} -o {tmp}/m --subspace-dim 200", "more than in_features"),
        (
            "fit {train} -o {tmp}/m --size 5000 --stride 16 --pyramid 1x1",
            "needs at least as many descriptors",
        ),
        ("fit {train} -o {tmp}/m --encoder vlad --subspace-dim 2", "no setting 'subspace_dim'"),
        ("fit {train} -o {tmp}/m --pyramid two", "whole numbers"),
        ("fit {train} -o {tmp}/m --device cuda:99", "there is no cuda:99"),
        ("fit {train} -o {tmp}/m -C 0", "positive"),
        ("predict {train}/flat/0.png {train}", "not a model file"),
        ("predict {model} {tmp}", "no images"),
        ("evaluate {model} {train}/..", "parts of a data set"),
        ("encode {model} {train} -o {tmp}/codes.csv", "must end in .npy"),
        ("run absent --data {train}", "the shipped ones are"),
        ("run quick --data {train} -o {tmp}", "lower data.train_per_class"),
        ("reduce {model} --methods pcaa", "methods.0"),
    ],
)
def test_mistakes_get_a_message(command, message, model, stripes, tmp_path):
    words = command.format(tmp=tmp_path, train=stripes / "train", model=model).split()
    assert message in lasc(*words, code=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("joint", [False, True])
def test_the_whole_reduction_study(joint, tmp_path):
    x, y = load_digits(return_X_y=True)
    np.savez(tmp_path / "digits.npz", features=x[:200] / 16, labels=[f"${label}$" for label in y[:200]])
    flags = ["--sizes=2,20", "--set=genetic = [{ n_iter = 2 }]", *["--joint-embedding"] * joint]
    summary = facts("reduce", tmp_path / "digits.npz", "-o", tmp_path, *flags)
    assert summary["n_train"] == pytest.approx(120, abs=3)
    best = {row["method"]: row["accuracy"] for row in summary["results"]}
    assert list(best) == ["baseline", "variance", "genetic", "pca", "lda", "tsne", "mds"]
    assert min(best.values()) > 0.6
    assert ("saw the test rows" in (tmp_path / "report.md").read_text()) == joint
    assert (tmp_path / "tsne-scatter.png").exists()


@pytest.mark.slow
def test_reduce_with_repeats_averages_single_studies(tmp_path):
    x, y = load_digits(return_X_y=True)
    np.savez(tmp_path / "digits.npz", features=x[:200] / 16, labels=y[:200])
    genetic = "--set=genetic = [{ n_iter = 2 }, { n_iter = 2, fitness = 'centroid' }]"
    study = (
        "reduce",
        tmp_path / "digits.npz",
        "-o",
        tmp_path,
        "--methods=pca,genetic",
        "--sizes=2,3",
        genetic,
    )
    singles = [facts(*study, f"--set=seed = {seed}")["results"] for seed in (0, 1)]
    results = facts(*study, "--repeats=2")["results"]
    assert len(results) == 5
    for result, first, second in zip(results, *singles, strict=True):
        assert first["intervals"]["accuracy"] is None
        assert result["accuracy"] == pytest.approx((first["accuracy"] + second["accuracy"]) / 2)
        half_the_gap = abs(first["accuracy"] - second["accuracy"]) / 2
        assert result["intervals"]["accuracy"] == pytest.approx(12.706 * half_the_gap, abs=1e-4)
    assert (tmp_path / "generations.pdf").read_bytes().startswith(b"%PDF")


def test_progress_goes_to_a_log_as_lines(stripes, tmp_path, monkeypatch):
    clock = itertools.count(step=45)
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    done = lasc(
        "run", "quick", "--data", stripes, "-o", tmp_path, "--set=data = {train_per_class = [3], repeats = 2}"
    )
    assert re.search(r"^Splits: 1 of 2, 0:\d\d:\d\d left$", done.stderr, re.MULTILINE)
    assert done.stderr.count("GB of disk") == 1
