import csv
import html
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import lasc_torch as lt
from lasc_torch.reports.defects import overlay
from tests.cli.helpers import facts, lasc, refusal
from tests.tasks.tiles import stained, tiles

timm = pytest.importorskip("timm")

ODD_NAME = "=1+1 <b>&.png"


def _write(folder, images, names=None):
    folder.mkdir(parents=True)
    for row, image in enumerate(images):
        Image.fromarray(image).save(folder / (names[row] if names else f"{row}.png"))


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    root = tmp_path_factory.mktemp("tile")
    defective, mask = stained(tiles(3, seed=2))
    _write(root / "train/good", tiles(20))
    _write(root / "test/good", tiles(4, seed=1))
    _write(root / "test/stain", defective, ["0.png", "1.png", ODD_NAME])
    _write(root / "ground_truth/stain", [mask] * 3, ["0_mask.png", "1.bmp", ODD_NAME])
    return root


@pytest.fixture(scope="module")
def model(product, tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "tile.safetensors"
    create_model = timm.create_model
    with pytest.MonkeyPatch.context() as patch:
        torch.manual_seed(0)
        patch.setattr(timm, "create_model", lambda name, pretrained: create_model(name))
        small = ("--backbone", "test_resnet", "--layer", "layer1", "--image-sizes", 48)
        fitted = facts("anomaly", "fit", product / "train/good", "-o", file, *small)
    assert fitted["false_alarm_rate"] == pytest.approx(1 / 21)
    return file


def test_score_writes_rows_overlays_and_a_page(model, product, tmp_path):
    outputs = ("--overlays", tmp_path / "heat", "--report", tmp_path / "a.html", "--csv", tmp_path / "a.csv")
    rows = facts("anomaly", "score", model, product / "test", *outputs)
    detector = lt.load(model)
    expected = detector.score_samples([row["path"] for row in rows]) / detector.offset_
    assert [row["score"] for row in rows] == pytest.approx(expected)
    assert [row["verdict"] for row in rows[4:]] == ["defect"] * 3
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as table:
        assert [row["verdict"] for row in csv.DictReader(table)] == [row["verdict"] for row in rows]
    assert len(list((tmp_path / "heat").rglob("*.png"))) == 7
    assert Image.open(tmp_path / "heat/stain/0.png.heat.png").size == (48, 48)
    page = (tmp_path / "a.html").read_text()
    assert ODD_NAME not in page
    assert html.escape(ODD_NAME) in page


def test_overlays_share_one_scale():
    grey = torch.full((1, 8, 8), 100, dtype=torch.uint8)
    heat = torch.full((8, 8), 0.5)
    assert (overlay(grey, heat) == 100).all()
    heat[0, 0] = 1.3
    mild = overlay(grey, heat)
    heat[7, 7] = 9
    assert mild[:, 0, 0].tolist() == overlay(grey, heat)[:, 0, 0].tolist() != [100] * 3


def test_evaluate_agrees_with_scikit_learn(model, product, tmp_path):
    figures = facts("anomaly", "evaluate", model, product, "--report", tmp_path / "a.html")
    paths, kinds = lt.class_folders(product / "test")
    maps = np.stack(lt.load(model).anomaly_maps(paths))
    is_defective = np.array(kinds) != "good"
    masks = is_defective[:, None, None] & stained(tiles(1))[1]
    peaks = maps.max((1, 2))
    assert figures["image_auroc"] == roc_auc_score(is_defective, peaks) == 1
    assert figures["pixel_auroc"] == pytest.approx(roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-4)
    assert figures["aupro"] > 0.9
    assert (figures["false_alarms"], figures["misses"]) == ((peaks[:4] > 1).sum(), 0)
    assert "Image AUROC" in (tmp_path / "a.html").read_text()


def test_evaluate_without_masks_or_defects(model, product, tmp_path):
    shutil.copytree(product / "test/good", tmp_path / "test/good")
    figures = facts("anomaly", "evaluate", model, tmp_path, "--report", tmp_path / "a.html")
    assert (figures["good"], figures["image_auroc"], figures["pixel_auroc"]) == (4, None, None)
    assert "false alarms" in lasc("anomaly", "evaluate", model, tmp_path / "test").stdout


def test_calibrate(model, product, tmp_path):
    lasc("anomaly", "calibrate", model, product, "-o", tmp_path / "both")
    figures = facts("anomaly", "evaluate", tmp_path / "both", product)
    assert (figures["false_alarms"], figures["misses"]) == (0, 0)
    lasc("anomaly", "calibrate", model, product, "-o", tmp_path / "rate", "--false-alarm-rate", 0.4)
    assert facts("anomaly", "evaluate", tmp_path / "rate", product)["false_alarms"] == 1


def test_refusals_name_the_remedy(model, product, tmp_path):
    out = ("-o", tmp_path / "model")
    (tmp_path / "empty").mkdir()
    assert "no images in" in refusal("anomaly", "fit", tmp_path / "empty", *out)
    assert f"such as {product / 'train/good'}" in refusal("anomaly", "fit", product, *out)
    assert "holds test/good" in refusal("anomaly", "evaluate", model, tmp_path / "empty")
    lt.save(lt.DenseSIFT(), tmp_path / "sift")
    assert "`lasc anomaly fit`" in refusal("anomaly", "score", tmp_path / "sift", product / "test")
    refusal("anomaly", "score", model, product / "test", "--overlays", product / "test/heat")
    assert not (product / "test/heat").exists()

    copy = shutil.copytree(product, tmp_path / "copy")
    (copy / "test/good/cut.png").write_bytes((copy / "test/good/0.png").read_bytes()[:200])
    assert "--skip-unreadable" in refusal("anomaly", "evaluate", model, copy)
    assert facts("anomaly", "evaluate", model, copy, "--skip-unreadable")["images"] == 7
    Image.new("L", (9, 9)).save(copy / "ground_truth/stain/0_mask.png")
    assert "is 9 x 9 pixels" in refusal("anomaly", "evaluate", model, copy, "--skip-unreadable")
    (copy / "ground_truth/stain/0_mask.png").unlink()
    assert "has no mask" in refusal("anomaly", "evaluate", model, copy)


@pytest.mark.slow
def test_the_default_finds_real_defects(data, tmp_path):
    bottle = data / "defects/bottle"
    detector = lt.AnomalyDetector(false_alarm_rate=0.25).fit(sorted((bottle / "train/good").iterdir())[:3])
    good, broken = (sorted((bottle / "test" / kind).iterdir())[:4] for kind in ("good", "broken_large"))
    lt.save(detector, tmp_path / "model")
    scores = [row["score"] for row in facts("anomaly", "score", tmp_path / "model", *good, *broken)]
    assert max(1, *scores[:4]) < min(scores[4:])
