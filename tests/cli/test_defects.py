import csv
import html
import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import lasc_torch as lt
from lasc_torch.reports.defects import BOX_COLOUR, overlay
from tests.cli.helpers import facts, lasc, refusal
from tests.tasks.tiles import frames, once_jpeg, small_features, stained, stray, tiles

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


def test_score_writes_and_draws_the_boxes(model, product, tmp_path):
    path = product / "test/stain/0.png"
    [defect] = lt.load(model).inspect(path).defects
    outputs = ("--overlays", tmp_path / "heat", "--csv", tmp_path / "a.csv")
    [row] = facts("anomaly", "score", model, path, *outputs, "--min-area", defect.area)
    assert row["defects"] == [
        {"box": list(defect.box), "area": defect.area, "score": pytest.approx(defect.score)}
    ]
    with (tmp_path / "a.csv").open() as table:
        [cells] = csv.DictReader(table)
    assert [json.loads(cells[name]) for name in ("defects", "boxes", "areas")] == [
        1,
        [list(defect.box)],
        [defect.area],
    ]
    is_drawn = (np.array(Image.open(tmp_path / "heat/0.png.heat.png")) == BOX_COLOUR).all(2)
    assert Image.fromarray(is_drawn).getbbox() == defect.box
    assert len(lasc("anomaly", "score", model, path).stdout.split("\t")) == 3

    [row] = facts(
        "anomaly", "score", model, path, "--min-area", defect.area + 1, "--report", tmp_path / "a.html"
    )
    assert (row["verdict"], row["defects"]) == ("good", [])
    assert "least area" in row["reason"]
    assert "below the least area" in (tmp_path / "a.html").read_text()


def test_add_takes_a_false_alarm_in_and_leaves_the_old_model(model, product, tmp_path):
    alarm, before = product / "test/stain/0.png", model.read_bytes()
    added = facts("anomaly", "add", model, alarm, "-o", tmp_path / "new")
    assert (added["threshold"], added["false_alarm_rate"]) == (lt.load(model).threshold_, 1 / 21)
    assert facts("anomaly", "score", tmp_path / "new", alarm)[0]["verdict"] == "good"
    assert "one of the inputs" in refusal("anomaly", "add", model, alarm, "-o", model)
    assert "--all-good" in refusal("anomaly", "add", model, product / "test", "-o", tmp_path / "new")
    assert model.read_bytes() == before


def test_fit_takes_a_region_and_tiles(product, tmp_path, monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create_model(name))
    good = shutil.copytree(product / "train/good", tmp_path / "good")
    Image.fromarray(np.tile(np.arange(48) < 24, (48, 1))).save(good / "mask.png")
    flags = ("--backbone", "test_resnet", "--layer", "layer1", "--image-sizes", 32, "--full-resolution")
    fitted = facts("anomaly", "fit", good, "-o", tmp_path / "model", *flags, "--region", good / "mask.png")
    assert (fitted["images"], fitted["full_resolution"]) == (20, True)
    _write(tmp_path / "new", [tiles(1, 2)[0], stained(tiles(1, 2))[0][0], stained(tiles(1, 2), left=6)[0][0]])
    plain, outside, inside = facts("anomaly", "score", tmp_path / "model", tmp_path / "new")
    assert plain["score"] == pytest.approx(outside["score"], 1e-3)
    assert inside["verdict"] == "defect"
    assert str(good).encode() not in (tmp_path / "model").read_bytes()
    assert "View" in lasc("info", tmp_path / "model").stdout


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


def test_other_names_and_masks_give_the_same_figures(model, product, tmp_path):
    shutil.copytree(product / "test/good", tmp_path / "test/OK")
    shutil.copytree(product / "test/stain", tmp_path / "test/NG")
    mask = stained(tiles(1))[1]
    halves = [mask & (np.arange(48) < 33), mask & (np.arange(48) >= 33)]
    for image in (tmp_path / "test/NG").iterdir():
        _write(tmp_path / "ground_truth/NG" / image.stem, [once_jpeg(255 * half) for half in halves])
    figures = facts("anomaly", "evaluate", model, tmp_path, "--report", tmp_path / "a.html")
    expected = facts("anomaly", "evaluate", model, product)
    assert [kind["kind"] for kind in figures["kinds"]] == ["NG", "OK"]
    assert figures | {"kinds": 0} == pytest.approx(expected | {"kinds": 0})
    assert str(tmp_path) not in (tmp_path / "a.html").read_text()
    assert facts("anomaly", "calibrate", model, tmp_path, "-o", tmp_path / "new")["false_alarm_rate"] == 0.2


def test_bad_masks_are_named_and_the_other_images_judged(model, product, tmp_path):
    masks = shutil.copytree(product, tmp_path / "copy") / "ground_truth/stain"
    (masks / "0_mask.png").write_bytes((masks / "0_mask.png").read_bytes()[:45])
    Image.new("L", (48, 48)).save(masks / "1.bmp")
    result = lasc("anomaly", "evaluate", model, tmp_path / "copy", "--json", code=1)
    assert "0_mask.png" in result.stderr
    assert "1.bmp" in result.stderr
    assert json.loads(result.stdout)["defective"] == 1


def test_evaluate_counts_neither_copies_nor_training_images(model, product, tmp_path):
    copy = shutil.copytree(product, tmp_path / "copy")
    shutil.copy(copy / "test/good/0.png", copy / "test/good/again.png")
    shutil.copy(copy / "train/good/7.png", copy / "test/good/learnt.png")
    assert facts("anomaly", "evaluate", model, copy) == facts("anomaly", "evaluate", model, product)
    assert "has not seen" in refusal("anomaly", "evaluate", model, copy / "train")


def test_fit_names_a_stray_and_refuses_a_bad_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("lasc_torch.tasks.defects.defaults.preset_features", lambda *given: small_features())
    monkeypatch.setattr(lt, "save", lambda model, path: None)
    _write(tmp_path / "OK", [*tiles(5), stray()])
    _write(tmp_path / "NG", tiles(2, 1))
    fit = ("anomaly", "fit", "-o", tmp_path / "model")
    assert facts(*fit, tmp_path / "OK")["set_aside"] == [str(tmp_path / "OK/5.png")]
    assert "--all-good" in refusal(*fit, tmp_path / "OK", tmp_path / "NG")
    assert facts(*fit, tmp_path, "--all-good")["images"] == 8
    _write(tmp_path / "frames", frames(tiles(3), 3))
    assert facts(*fit, tmp_path / "frames")["false_alarm_rate"] == 1 / 4
    assert facts(*fit, tmp_path / "frames", "--distinct-parts")["false_alarm_rate"] == 1 / 10


def test_a_model_of_one_image_gives_no_verdict_in_any_command(model, product, tmp_path):
    with pytest.warns(UserWarning, match="no verdicts"):
        lt.save(lt.load(model).fit(tiles(1)), one := tmp_path / "one")
    outputs = ("--overlays", tmp_path / "heat", "--report", tmp_path / "a.html")
    rows = facts("anomaly", "score", one, product / "test", *outputs)
    assert {row["verdict"] for row in rows} == {None}
    assert max(row["score"] for row in rows[:4]) < min(row["score"] for row in rows[4:])
    figures = facts("anomaly", "evaluate", one, product, "--report", tmp_path / "b.html")
    assert (figures["image_auroc"], figures["false_alarms"], figures["miss_rate"]) == (1, None, None)
    for page in ("a.html", "b.html"):
        assert not re.search("flagged|passed|misses", (tmp_path / page).read_text(), re.IGNORECASE)
    lasc("anomaly", "calibrate", one, product, "-o", tmp_path / "new")
    assert facts("anomaly", "evaluate", tmp_path / "new", product)["misses"] == 0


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
