"""No output replaces an input, or a file of another kind."""

import shutil

import numpy as np
import pytest

import lasc_torch as lt
from tests.cli.helpers import lasc, refusal, write_table


@pytest.fixture
def folder(model, stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stripes / "test", "d")
    shutil.copy(model, "model")
    write_table(tmp_path / "labels.csv", ["path", "label"], zip(*lt.class_folders("d"), strict=True))
    (tmp_path / "list.paths.txt").write_text("d/flat/0.png\n")
    (tmp_path / "link.csv").symlink_to("labels.csv")
    (tmp_path / "notes.npy").write_text("These are notes.")
    (tmp_path / "report.md").write_text("# My thesis")
    np.savez("table.npz", features=np.eye(8), labels=[0, 1] * 4)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "fit d -o d/flat/0.png",
        "fit d -o labels.csv",
        "fit labels.csv -o d/flat/../flat/0.png",
        "fit d --dictionary model -o model",
        "predict model d --csv model",
        "predict model labels.csv --csv labels.csv",
        "predict model d/flat --csv d/upright/0.png",
        "evaluate model labels.csv --csv link.csv",
        "evaluate model d --report labels.csv",
        "evaluate model d --report out --csv out",
        "encode model d -o notes.npy",
        "encode model list.paths.txt -o list.npy",
        "reduce table.npz --out .",
        "reduce table.npz --out table.npz",
        "run quick --data d --out .",
    ],
)
def test_the_users_files_stay_as_they_are(command, folder):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    assert refusal(*command.split()).startswith(("Error: cannot write", "Error: out is named for two"))
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "evaluate model d --csv rows.csv --report page.html",
        "encode model d -o codes.npy",
        "reduce table.npz --methods variance --sizes 2 --out study",
    ],
)
def test_a_command_replaces_its_own_earlier_output(command, folder):
    assert lasc(*command.split()).stdout.split()[:2] == lasc(*command.split()).stdout.split()[:2]
