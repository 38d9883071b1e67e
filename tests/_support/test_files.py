import errno
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import lasc_torch as lt
from lasc_torch._support.files import replacing, require_outside, require_safe_output, write_text
from tests.helpers import ROOT

WRITER = """
import sys
from pathlib import Path
from lasc_torch._support.files import replacing
with replacing(Path(sys.argv[1])) as partial:
    partial.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path):
    write_text(path := tmp_path / "a.txt", "earlier")
    with pytest.raises(ZeroDivisionError), replacing(path) as partial:
        partial.write_text(str(partial.write_text("half") / 0))
    assert (os.listdir(tmp_path), path.read_text()) == (["a.txt"], "earlier")


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_the_next_write_clears_up_after_a_killed_one_and_spares_a_living_one(stop, tmp_path):
    (tmp_path / ".partial-notes").mkdir()
    command = [sys.executable, "-c", WRITER, tmp_path / "a.txt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as writer:
        writer.stdout.readline()
        write_text(tmp_path / "b.txt", "")
        assert [file.read_text() for file in tmp_path.glob(".partial-*/a.txt")] == ["half"]
        getattr(writer, stop)()
        writer.wait()
    write_text(tmp_path / "b.txt", "")
    assert sorted(os.listdir(tmp_path)) == [".partial-notes", "b.txt"]


def test_another_machine_s_write_is_cleared_only_when_long_silent(tmp_path):
    for name in ("old", "new"):
        (tmp_path / f".partial-00000000-1-{name}").mkdir()
    os.utime(tmp_path / ".partial-00000000-1-old", (0, 0))
    write_text(tmp_path / "b.txt", "")
    assert sorted(os.listdir(tmp_path)) == [".partial-00000000-1-new", "b.txt"]


def test_an_output_replaces_only_its_own_kind(tmp_path):
    lt.save(lt.DenseSIFT(), tmp_path / "model")
    np.save(tmp_path / "codes.npy", np.zeros(3))
    Image.new("L", (4, 4)).save(tmp_path / "picture.png")
    (tmp_path / "table.csv").write_text("path,label\n")
    (tmp_path / "page.html").write_text("<!DOCTYPE html>\n<p>a, b")
    safetensors.numpy.save_file({"weight": np.zeros(3)}, tmp_path / "weights.safetensors")
    (tmp_path / "script.py").write_text("import os\nprint(1, 2)\n")
    for path in tmp_path.iterdir():
        for kind in ("model", "codes", "picture", "table", "page", "ONNX file"):
            if kind == path.stem:
                require_safe_output(path, kind=kind)
            else:
                with pytest.raises(FileExistsError, match=f"other than the {kind}"):
                    require_safe_output(path, kind=kind)
    (tmp_path / "empty").touch()
    require_safe_output(tmp_path / "empty")


def test_an_output_replaces_no_input_by_any_name(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("path,label\n")
    (tmp_path / "soft.csv").symlink_to(labels)
    (tmp_path / "hard.csv").hardlink_to(labels)
    for path in tmp_path.iterdir():
        with pytest.raises(FileExistsError, match="one of the inputs"):
            require_safe_output(path, [tmp_path / "absent.png", labels], "table")


def test_an_output_does_not_become_data(tmp_path):
    (tmp_path / "cat").mkdir()
    (bag := tmp_path / "cat/1.npy").touch()
    with pytest.raises(ValueError, match="would be taken for data"):
        require_safe_output(tmp_path / "cat/codes.npy", [tmp_path, bag])
    with pytest.raises(ValueError, match="would be taken for data"):
        require_outside(tmp_path / "cat/../runs/quick", [tmp_path])
    require_safe_output(tmp_path / "model.safetensors", [tmp_path, bag])
    require_outside(tmp_path / ".runs/quick", [tmp_path])
    require_outside(tmp_path / "cats", [tmp_path / "cat"])


def test_a_full_disk_names_the_file_and_leaves_the_earlier_one(tmp_path, monkeypatch):
    (file := tmp_path / "codes.npy").write_text("earlier")
    with pytest.raises(OSError, match=r"codes\.npy: the disk is full"), replacing(file):
        raise OSError(errno.ENOSPC, "No space left on device")
    numpy_s_way = OSError("4000 requested and 992 written")
    with pytest.raises(OSError, match="992 written"), replacing(file):
        raise numpy_s_way
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match=r"codes\.npy: the disk is full"), replacing(file):
        raise numpy_s_way
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
