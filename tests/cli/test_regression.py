"""`lasc fit --regression`, and the other commands on what it writes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import lasc_torch as lt
from testbed.slides import Slides
from tests.cli.helpers import facts, lasc, refusal, write_table
from tests.helpers import close

SHARES = np.random.default_rng(0).uniform(0, 0.6, 24).round(3)
TARGETS = 5000 - 1e4 * SHARES
PATIENTS = np.arange(24) // 2
SLIDES = Slides(0, 6, 1, (30, 50))
BAGS = [SLIDES.moved(share) for share in SHARES]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("regression")
    for number, bag in enumerate(BAGS):
        np.save(root / f"{number}.npy", bag)
    rows = [(f"{number}.npy", TARGETS[number], PATIENTS[number]) for number in range(24)]
    write_table(root / "files.csv", ["path", "score", "case"], rows)
    rows = [(f"s{i}", TARGETS[i], PATIENTS[i], *instance) for i, bag in enumerate(BAGS) for instance in bag]
    write_table(root / "instances.csv", ["bag", "target", "case", *"abcdef"], rows)
    lasc("fit", root / "files.csv", "--regression", "-o", root / "model")
    return root


@pytest.mark.parametrize("table", ["files.csv", "instances.csv"])
def test_the_commands_give_what_python_gives(table, root, tmp_path):
    model = lt.BagRegressor().fit(BAGS, TARGETS, groups=PATIENTS)
    predicted = model.predict(BAGS)
    assert facts("fit", root / table, "--regression", "-o", tmp_path / "model")["group_column"] == "case"
    given = tmp_path / "model", root / table
    close([row["prediction"] for row in facts("predict", *given)], predicted, 1e-5)
    lasc("predict", *given, "--csv", tmp_path / "answers.csv")
    close(pd.read_csv(tmp_path / "answers.csv")["prediction"].tolist(), predicted, 1e-5)
    lasc("encode", *given, "-o", tmp_path / "codes.npy")
    close(np.load(tmp_path / "codes.npy"), model.transform(BAGS))
    assert facts("info", tmp_path / "model")["class"] == "BagRegressor"

    found = facts("evaluate", *given, "--report", tmp_path / "report.html", "--csv", tmp_path / "rows.csv")
    by_patient = TARGETS.reshape(12, 2).mean(1), predicted.reshape(12, 2).mean(1)
    for prefix, pair in {"": (TARGETS, predicted), "group_": by_patient}.items():
        assert found[f"{prefix}r2"] == pytest.approx(metrics.r2_score(*pair))
        assert found[f"{prefix}mean_absolute_error"] == pytest.approx(
            metrics.mean_absolute_error(*pair), 1e-4
        )
        assert found[f"{prefix}pearson"] == pytest.approx(stats.pearsonr(*pair)[0])
        assert found[f"{prefix}spearman"] == pytest.approx(stats.spearmanr(*pair)[0])
    close(pd.read_csv(tmp_path / "rows.csv")["truth"].tolist(), TARGETS)
    assert "R² by case" in (tmp_path / "report.html").read_text("utf-8")


def test_cross_validation_finds_what_there_is_to_find(root):
    found = facts("fit", root / "files.csv", "--regression", "--cv", 3)
    assert min(found["cv_r2"], found["cv_group_r2"], *found["cv_folds"]) > 0.7


def test_cross_validation_keeps_a_patient_s_bags_together(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (f"s{patient}-{slide}", target, patient, *instance)
        for patient, (target, bag) in enumerate(
            zip(rng.normal(size=20), rng.normal(size=(20, 3, 30)), strict=True)
        )
        for slide in range(4)
        for instance in bag + 0.01 * rng.normal(size=bag.shape)
    ]
    table = write_table(tmp_path / "t.csv", ["bag", "target", "subject", *(f"f{i}" for i in range(30))], rows)
    assert facts("fit", table, "--regression", "--cv", 4, "--group-column", "none")["cv_r2"] > 0.7
    assert facts("fit", table, "--regression", "--cv", 4)["cv_r2"] < 0.3


def test_the_target_in_another_unit_is_no_feature_and_a_bag_s_own_measurement_is(tmp_path):
    rng = np.random.default_rng(0)
    targets, ages = rng.uniform(size=(2, 24))
    rows = [(f"s{i}", targets[i], ages[i], -100 * targets[i], rng.normal()) for i in np.arange(120) // 5]
    table = write_table(tmp_path / "t.csv", ["bag", "target", "age", "loss", "f"], rows)
    command = "fit", table, "--regression", "--cv", 3
    assert "column loss rises or falls in step with the target" in refusal(*command)
    assert facts(*command, "--id-columns", "loss")["cv_r2"] < 0.3
    assert facts(*command, "--id-columns", "none")["cv_r2"] > 0.9


def test_a_damaged_file_is_marked_and_the_others_get_their_numbers(root, tmp_path):
    (tmp_path / "bad.npy").write_text("?")
    lines = lasc("predict", root / "model", tmp_path / "bad.npy", root / "0.npy", code=1).stdout.splitlines()
    close(float(lines[1].split("\t")[1]), lt.load(root / "model").predict(BAGS[:1])[0])


def test_decimal_commas_are_read(root, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("path;score\n" + "".join(f"{root}/{i}.npy;{i},5\n" for i in range(4)))
    lasc("evaluate", root / "model", table, "--csv", tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv")["truth"].tolist() == [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    ("cell", "flags", "message"),
    [
        ("0.75", "", "--regression"),
        ("high", "--regression", "3.npy is 'high'"),
        ("NaN", "--regression", "3.npy is 'NaN'"),
        ("", "--regression", "row 4 has no label"),
        ("1|2", "--regression", "one number"),
        ('"1,250"', "--regression", "thousands"),
        ("3", "--regression -C 1", "drop"),
        ("3", "--regression --unlabelled", "drop"),
    ],
)
def test_a_bad_target_or_flag_is_named(cell, flags, message, root, tmp_path):
    rows = [(root / f"{number}.npy", target) for number, target in enumerate([0, 1, 2, cell])]
    table = write_table(tmp_path / "t.csv", ["path", "target"], rows)
    assert message in refusal("fit", table, "-o", tmp_path / "model", *flags.split())


def test_what_cannot_apply_is_refused(root, stripes, tmp_path):
    assert "no classes" in refusal("predict", root / "model", root / "0.npy", "--top", 2)
    assert "these are images" in refusal("fit", stripes / "train", "--regression", "-o", tmp_path / "model")
    assert "no images" in refusal("export", root / "model", "-o", tmp_path / "m.onnx", "--image-size", "8,8")
