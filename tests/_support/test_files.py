import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from lasc_torch._support.files import replacing, write_text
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
        assert [file.read_text() for file in tmp_path.glob(".partial-*/**/a.txt")] == ["half"]
        getattr(writer, stop)()
        writer.wait()
    write_text(tmp_path / "b.txt", "")
    assert sorted(os.listdir(tmp_path)) == [".partial-notes", "b.txt"]


def test_a_full_disk_names_the_file_and_leaves_the_earlier_one(tmp_path, monkeypatch):
    (file := tmp_path / "codes.npy").write_text("earlier")
    with pytest.raises(OSError, match=r"codes\.npy.*full"), replacing(file):
        raise OSError(errno.ENOSPC, "No space left on device")
    numpy_s_way = OSError("4000 requested and 992 written")
    with pytest.raises(OSError, match="992 written"), replacing(file):
        raise numpy_s_way
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match=r"codes\.npy.*full"), replacing(file):
        raise numpy_s_way
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_writers_beside_each_other_take_nothing_from_one_another(tmp_path):
    def write(number):
        for count in range(100):
            write_text(tmp_path / f"{number}.txt", str(count))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    write(0)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["99"] * 4
