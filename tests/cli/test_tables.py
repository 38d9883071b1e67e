"""What a table says of its rows reaches the figures."""

import numpy as np
import pandas as pd
import pytest

import lasc_torch as lt
from tests.cli.helpers import facts, lasc, refusal
from tests.helpers import close

QUICK = ("--size", 1, "--subspace-dim", 8, "-k", 1, "--orders", "1,2")
STUDY = ("--methods=pca", "--sizes=2", "--set", "C=[1,10]")
COLUMNS = [f"f{number}" for number in range(40)]


def _patients(n_instances):
    """Forty patients whose labels are noise, each with three slides that are alike."""
    rng = np.random.default_rng(0)
    slide = np.arange(120).repeat(n_instances)
    values = rng.normal(size=(40, 40))[slide // 3] + 0.05 * rng.normal(size=(len(slide), 40))
    return pd.DataFrame(values, columns=COLUMNS).assign(bag=slide, case_id=slide // 3, label=slide // 3 % 2)


def test_a_patient_stays_in_one_fold_with_no_flag(tmp_path):
    _patients(2).to_csv(table := tmp_path / "t.csv", index=False)
    command = ("fit", table, "--encoder", "vlad", "--size", 1, "-C", 10, "--cv", 3)
    found = facts(*command)
    assert found["group_column"] == "case_id"
    assert found["cv_accuracy"] < 0.7 < 0.85 < facts(*command, "--group-column", "none")["cv_accuracy"]


def test_reduce_keeps_a_patient_or_copies_on_one_side(tmp_path):
    def accuracy(frame, *flags):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return facts("reduce", tmp_path / "t.csv", *STUDY, *flags, "-o", tmp_path / "out")["results"][0][
            "accuracy"
        ]

    frame = _patients(1)
    assert accuracy(frame) < 0.7 < 0.8 < accuracy(frame, "--group-column", "none")
    assert accuracy(pd.concat([frame[[*COLUMNS, "label"]][::3]] * 4)) < 0.7
    frame.assign(case_id=frame["label"]).to_csv(tmp_path / "t.csv", index=False)
    assert "--group-column none" in refusal("reduce", tmp_path / "t.csv", *STUDY, "-o", tmp_path / "out")


def test_each_command_takes_its_part(tmp_path):
    frame = _patients(2)
    frame.assign(part=np.where(frame["case_id"] < 24, "train", "test")).to_csv(table := tmp_path / "t.csv")
    model = tmp_path / "model"
    assert facts("fit", table, "-o", model, "--encoder", "vlad", "--size", 1, "-C", 10)["bags"] == 72
    found = facts("evaluate", model, table)
    assert (found["bags"], found["split"]) == (48, ["test"])
    assert found["accuracy"] < 0.75 < facts("evaluate", model, table, "--split", "train")["accuracy"]
    assert len(facts("predict", model, table)) == 120
    study = facts("reduce", table, *STUDY, "-o", tmp_path / "out")
    assert (study["n_train"], study["n_test"]) == (144, 96)


def test_named_columns_in_any_order_and_a_table_for_each_bag(tmp_path):
    frame = _patients(2)[:24]
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame[frame.columns[::-1]].assign(label="").to_csv(tmp_path / "reversed.csv", index=False)
    files = [tmp_path / "bags" / str(bag // 3 % 2) / f"{bag:02}.csv" for bag in range(12)]
    for file, (number, bag) in zip(files, frame.groupby("bag"), strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        bag[COLUMNS[:: -1 if number % 2 else 1]].to_csv(file)
    lasc("fit", tmp_path / "t.csv", "-o", model := tmp_path / "model", *QUICK)
    expected = lt.load(model).transform(list(frame[COLUMNS].to_numpy().reshape(12, 2, 40)))
    for inputs in ([tmp_path / "reversed.csv"], files):
        lasc("encode", model, *inputs, "-o", tmp_path / "codes.npy")
        close(np.load(tmp_path / "codes.npy"), expected)
    assert facts("evaluate", model, tmp_path / "bags")["accuracy"] == 1
    assert facts("fit", tmp_path / "bags", "-o", tmp_path / "second", *QUICK)["bags"] == 12
    frame[frame.columns[::-1]].to_csv(tmp_path / "reversed.csv", index=False)
    assert "f0, f1" in refusal(
        "fit", tmp_path / "reversed.csv", "--dictionary", model, "-o", tmp_path / "third"
    )


@pytest.mark.parametrize("names", [("cat", "CAT"), ("0.75", "null")])
def test_a_model_fitted_on_exact_labels_is_measured_with_no_flag(names, tmp_path):
    frame = _patients(2)[:24]
    frame.assign(label=np.array(names)[frame["label"]]).to_csv(table := tmp_path / "t.csv", index=False)
    assert "--exact-labels" in refusal("fit", table, "-o", tmp_path / "model", *QUICK)
    lasc("fit", table, "-o", tmp_path / "model", *QUICK, "--exact-labels")
    assert {row["class"] for row in facts("evaluate", tmp_path / "model", table)["classes"]} == set(names)
