import csv
from pathlib import Path

import pytest

from lasc_torch.reports.spreadsheets import write_csv


def written(rows, folder):
    write_csv(folder / "rows.csv", rows)
    with (folder / "rows.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", " =1", "\r=1", "\uff1d1+1"])
def test_a_formula_stays_text_in_cells_and_in_the_header(name, tmp_path):
    assert written([{name: name}], tmp_path) == [[f"'{name}"], [f"'{name}"]]


def test_a_path_still_names_its_file(tmp_path):
    assert written([{"path": Path("=1+1/a.png")}], tmp_path)[1] == ["./=1+1/a.png"]


def test_other_values_come_back_as_they_were(tmp_path):
    row = {"a": -0.5, "b": "-1", "c": 'é, "x"\ny', "d": float("nan"), "e": ["cat", "=dog"]}
    assert written([row], tmp_path)[1] == ["-0.5", "-1", 'é, "x"\ny', "", "cat;'=dog"]
