"""One table, saved in every way that pandas offers, is read alike by each kind of reader."""

import importlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasc_torch.data.faults import naming
from lasc_torch.data.inputs import read_labelled
from lasc_torch.data.tables.labelled import read_labelled_table
from lasc_torch.data.tables.roles import Columns
from lasc_torch.tasks.search.truth import truth_from_table
from tests.helpers import python

VALUES = np.random.default_rng(0).normal(size=(12, 3)).round(4).astype(np.float32)
LABELS = ["blue whale", "007"] * 6
FEATURES = pd.DataFrame(VALUES.astype(float), columns=["width", "mean height", "depth"]).assign(label=LABELS)


@given(
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", ".")]), st.booleans()
)
def test_text_with_any_separator(tmp_path_factory, marks, has_title):
    separator, decimal = marks
    file = tmp_path_factory.mktemp("table") / "x.csv"
    file.write_text("Whales\n\n" * has_title + FEATURES.to_csv(index=False, sep=separator, decimal=decimal))
    table = read_labelled_table(file, None, Columns())
    assert np.array_equal(table.features, VALUES)
    assert table.labels.tolist() == LABELS


def test_workbooks(tmp_path):
    files = [tmp_path / f"a b {number}.png" for number in range(12)]
    for file in files:
        file.touch()
    names = [file.name for file in files]
    tables = {
        "features": FEATURES,
        "unlabelled": FEATURES.drop(columns="label"),
        "labels": FEATURES[["label"]],
        "instances": FEATURES.assign(bag=[1, 2] * 6),
        "paths": pd.DataFrame({"path": names, "label": LABELS}),
        "truth": pd.DataFrame({"query": names[:2], "match": [f"{names[2]};{names[3]}", names[4]]}),
    }
    for name, table in tables.items():
        table.to_excel(tmp_path / f"{name}.xlsx", index=False, startrow=2, startcol=1)
    for both in (
        (tmp_path / "features.xlsx", None),
        (tmp_path / "unlabelled.xlsx", tmp_path / "labels.xlsx"),
    ):
        table = read_labelled_table(*both, Columns())
        assert (table.features.tolist(), table.labels.tolist()) == (VALUES.tolist(), LABELS)
    bags = read_labelled(tmp_path / "instances.xlsx", Columns())
    assert (bags.inputs[1].to_numpy().tolist(), bags.labels) == (VALUES[1::2].tolist(), LABELS[:2])
    images = read_labelled(tmp_path / "paths.xlsx", Columns())
    assert (images.inputs, images.labels) == (files, LABELS)
    assert truth_from_table(tmp_path / "truth.xlsx", files[:2], list(map(str, files))) == [{2, 3}, {4}]


def test_a_workbook_of_several_tables_or_of_none_is_refused(tmp_path):
    with pd.ExcelWriter(file := tmp_path / "x.xlsx") as workbook:
        for name, table in {"train": FEATURES, "empty": pd.DataFrame(), "test": FEATURES}.items():
            table.to_excel(workbook, sheet_name=name)
    with pytest.raises(ValueError, match="train, test"):
        read_labelled_table(file, None, Columns())
    file.write_text("width,label")
    with pytest.raises(ValueError, match=r"x\.xlsx"):
        read_labelled_table(file, None, Columns())


@pytest.mark.slow
def test_the_libraries_load_only_when_a_table_is_read():
    loaded = python("-c", "import sys, lasc_torch.data.inputs; print(*sys.modules)").split()
    assert {"clevercsv", "openpyxl", "pandas"}.isdisjoint(loaded)


def test_a_workbook_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    parses = []
    parse = pd.read_excel
    monkeypatch.setattr(
        pd, "read_excel", lambda *args, **options: parses.append(1) or parse(*args, **options)
    )
    for first in (71, 81):
        FEATURES.assign(bag=[first, 2] * 6).to_excel(tmp_path / "x.xlsx", index=False)
        assert read_labelled(tmp_path / "x.xlsx", Columns()).names == [str(first), "2"]
    assert len(parses) == 2


def test_a_missing_package_is_not_blamed_on_the_file(tmp_path):
    (file := tmp_path / "labels.csv").write_text("a,b")
    with pytest.raises(ImportError, match="absent_parser"), naming(file):
        importlib.import_module("absent_parser")
