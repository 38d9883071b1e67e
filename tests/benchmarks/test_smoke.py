"""Every benchmark runs at a small size, and gives a figure that is known beforehand. No time is judged."""

import importlib
import json
import os
import re
import sysconfig
from pathlib import Path

import pytest
import torch
from PIL import Image

from benchmarks.__main__ import benchmarks
from benchmarks.harness.timing import Setup
from tests.helpers import ROOT, python, write_stripes, write_voc
from tests.tasks.tiles import stained, tiles

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def column(rows, name):
    """The number that each of its cells starts with."""
    cells = [re.match(r"[-+.\de]+", str(row[name]).replace(",", "")) for row in rows if name in row]
    assert any(cells), rows
    return [float(cell[0]) for cell in cells if cell]


def between(name, low, high):
    return lambda rows: all(low <= value <= high for value in column(rows, name))


def ratio(first, second, expected):
    return lambda rows: first(rows) / second(rows) == pytest.approx(expected(rows), rel=0.02)


def cell(row, name):
    return lambda rows: column([rows[row]], name)[0]


def all_timed(rows):
    errors = column([row for row in rows if row.get("what") == "LASC by center"], "code error")
    return (
        [row["part"] for row in rows if "verdict" in row] == ["tests"]
        and " passed" in rows[0]["verdict"]
        and max(errors) < 0.01
    )


# Stripes are easy, and chance would be a third.
FIGURES = {
    "bags": between("BagClassifier, %", 65, 100),
    "bags_memory": between("GB as float32", 0.016, 0.017),
    "bags_slides": lambda rows: between("BagClassifier, %", 80, 100)(rows[:3]),
    "bfloat16": lambda rows: between("bfloat16", 90, 100)(rows[:1]),
    "calibration": between("accuracy", 0.9, 1),
    "copies": lambda rows: between("found, %", 60, 100)(rows[:2]),
    "decoding": ratio(cell(0, "load_image, ms"), cell(0, "Pillow's thumbnail, ms"), cell(0, "over Pillow")),
    "deep_encoders": between("100 a class", 80, 100),
    "deep_heads": lambda rows: between("accuracy", 80, 100)(rows[-1:]),
    "defects": lambda rows: between("mean", 90, 100)(rows[:5]),
    "defects_additions": between("of those flagged", 0, 0),
    "defects_false_alarms": between("misses", 0, 0),
    "defects_layout": between("missing, caught, %", 100, 100),
    "dictionary": between("mean squared distance to a centre", 0.01, 0.3),
    "encoding": lambda rows: float(rows[-1]["note"].split()[1]) < 0.01,
    "export": between("largest difference", 0, 0.02),
    "export_int8": between("int8, AUROC", 90, 100),
    "few_images": lambda rows: between("mean", 80, 100)(rows[1::2]),
    "figures_2_3": between("mAP, train to val", 70, 100),
    "figures_4_6": between("mAP, train to val", 70, 100),
    "gpu": all_timed,
    "heads": lambda rows: between("mean", 80, 100)([row for row in rows if row["head"] == "replace_pooling"]),
    "heads_step": ratio(cell(0, "replace_pooling, ms"), cell(0, "as it is, ms"), cell(0, "ratio")),
    "heads_tuned": lambda rows: between("replace_pooling, %", 50, 100)(rows[-1:]),
    "host": between("ms under the lock", 1e-3, 1e3),
    "int8": between("cosine", 0.98, 1),
    "int8_jobs": between("int8", 70, 100),
    "kernels": lambda rows: not any(row["spilled bytes"] or row["hazards"] for row in rows),
    "kmeans": lambda rows: column(rows, "inertia")[0] < 1.05 * min(column(rows, "inertia")[1:]),
    "launches": lambda rows: between("launches", 30, 150)(rows[:1]) and rows[0]["waits"] == 2,
    "layer": ratio(cell(1, "ms"), cell(0, "ms"), cell(1, "time over NetVLAD's")),
    "lead": between("mixture", 70, 100),
    "library": between("sync, s", 0, 60),
    "networks": ratio(cell(3, "ms"), cell(2, "ms"), cell(3, "over float32")),
    "places": between("day right, at 5", 90, 100),
    "presets": lambda rows: between("mean", 90, 100)(rows[4:6]) and rows[0]["code size"] == "262,144",
    "presets_voc": between("mAP, train to val", 50, 100),
    "proximities": lambda rows: rows[0]["winners found"] == rows[-1]["winners found"] == "100.0%",
    "reducers": between("accuracy", 80, 100),
    "reduction": lambda rows: abs(float(rows[0]["quality"].split()[1].strip("%"))) < 0.5,
    "scaling": lambda rows: rows[3]["working MB"] > rows[0]["working MB"] > 0,
    "scenes": between("mean class accuracy", 0.9, 1),
    "search": between("found, %", 90, 100),
    "sift": between("cosine", 0.999, 1),
    "spill": between("accuracy", 0.9, 1),
    "table1": between("mAP, train to val", 70, 100),
    "table1_printed": between("mAP, train to val", 70, 100),
    "textures": between("accuracy", 55, 100),
}
NEEDS_DOWNLOADS = {
    "bags",
    "bfloat16",
    "copies",
    "export_int8",
    "networks",
    "deep_encoders",
    "deep_heads",
    "defects",
    "defects_additions",
    "defects_false_alarms",
    "defects_layout",
    "heads",
    "heads_step",
    "heads_tuned",
    "places",
    "presets",
    "reducers",
}
NEEDS_VLFEAT = {"encoding", "sift"}
NEEDS_PACKAGES = {
    "kernels": "triton",
    "launches": "triton",
    "kmeans": "faiss",
    "copies": "imagededup",
    "defects": "anomalib",
    "library": "faiss",
    "search": "faiss",
    "reduction": "openTSNE",
}


@pytest.fixture(scope="session")
def small_data(tmp_path_factory, stripes):
    """Stripes and stained tiles, in the folders of the real data sets."""
    root = tmp_path_factory.mktemp("data")
    scenes = write_stripes(root / "scene15", {"train": 52, "test": 3})
    for name, target in {"land_use": scenes, "caltech256": scenes, "textures": scenes / "train"}.items():
        (root / name).symlink_to(target)
    train, val = (sorted((stripes / part).rglob("*.png")) for part in ("train", "test"))
    write_voc(root / "voc2007", {"train": train, "val": val, "trainval": train + val})
    defective, mask = stained(tiles(3, 2))
    folders = {
        "train/good": tiles(6),
        "test/good": tiles(3, 1),
        "test/stain": defective,
        "ground_truth/stain": [mask] * 3,
    }
    for name, images in folders.items():
        (folder := root / "defects/bottle" / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{number}.png")
    return root


@pytest.fixture(scope="session")
def with_real_data(small_data, data):
    (small_data / "bags").symlink_to(data / "bags")
    for walk in (data / "gardens_point").iterdir():
        (folder := small_data / "gardens_point" / walk.name).mkdir(parents=True)
        for image in sorted(walk.glob("*.jpg"))[::25]:
            (folder / image.name).symlink_to(image)


def test_each_benchmark_has_a_check_and_the_manual_has_each_table():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert set(FIGURES) == set(benchmarks())
    assert set(re.findall(r"<!-- results: (\w+) -->", pages)) == set(benchmarks())


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_a_figure(name, small_data, tmp_path, monkeypatch, request):
    if name in NEEDS_DOWNLOADS:
        request.getfixturevalue("with_real_data")
    if name in NEEDS_VLFEAT:
        request.getfixturevalue("vl")
    if name == "host" and not Path(sysconfig.get_path("scripts"), "py-spy").exists():
        pytest.skip("py-spy is not installed")
    pytest.importorskip(NEEDS_PACKAGES.get(name, "torch"))
    monkeypatch.syspath_prepend(ROOT)
    if name in ("gpu", "kernels", "launches"):
        # These need a process without Triton's interpreter.
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)
        python(
            "-c",
            f"from {__name__} import check; check({name!r})",
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        )
    else:
        monkeypatch.chdir(tmp_path)
        # Stripes repeat, and so have no copies that could be told.
        check(name, request.getfixturevalue("data") if name == "copies" else small_data)


def check(name, data=None):
    rows = list(importlib.import_module(benchmarks()[name]).run(Setup(torch.device("cpu"), data, quick=True)))
    assert FIGURES[name](rows), rows


@pytest.mark.slow
def test_the_gpu_benchmark_needs_no_package_that_a_cuda_image_lacks_and_keeps_its_rows_when_cut_off(tmp_path):
    for name in ("pydantic", "kornia", "imagecodecs", "faiss", "clevercsv", "openpyxl"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    program = f"""
import os
from benchmarks import __main__ as command
from benchmarks.gpu import gpu
gpu.Trial.files = lambda trial: os._exit(0)
command.main(["gpu"], "cpu", None, None, False, command.Path({str(tmp_path)!r}))
"""
    python("-c", program, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    rows = json.loads((tmp_path / "gpu-cpu.json").read_text())["rows"]
    assert [row["part"] for row in rows] == ["tests"] + ["encoding"] * 10
    assert "FAILED" not in str(rows)
