"""Pages are passed on, and do not show where their files lay."""

import shutil
from pathlib import Path

import lasc_torch as lt
from lasc_torch.reports.defects import overlay_files
from lasc_torch.reports.html import short_names
from tests.cli.helpers import SMALL, lasc, write_table


def test_files_on_two_disks_do_not_show_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert list(short_names(["/home/ann/cats/1.jpg", "/mnt/2.jpg"]).values()) == [
        Path("cats/1.jpg"),
        Path("mnt/2.jpg"),
    ]
    assert list(short_names(["/home/ann/a/cats/1.jpg", "/home/ann/a/2.jpg"]).values()) == [
        Path("cats/1.jpg"),
        Path("2.jpg"),
    ]


def test_the_evaluation_names_its_mistakes_from_the_data_s_folder(stripes, tmp_path):
    data = shutil.copytree(stripes / "test", tmp_path / "data")
    paths, labels = lt.class_folders(data)
    table = write_table(data / "labels.csv", ["path", "label"], zip(paths, labels[::-1], strict=True))
    lasc("fit", stripes / "train", "-o", tmp_path / "model", *SMALL)
    lasc("evaluate", tmp_path / "model", table, "--report", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ">flat/0.png<" in page
    assert str(tmp_path) not in page


def test_overlays_of_files_in_and_outside_the_home_folder_do_not_collide(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert len(set(overlay_files([Path("/home/ann/mnt/1.png"), Path("/mnt/1.png")], Path("out")))) == 2
