"""How often a file's pixels are decoded, counted where Pillow does it."""

import warnings
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageFile

import lasc_torch as lt
from tests.helpers import close, small_classifier, small_streams
from tests.tasks.tiles import small_features

TASKS = {
    "classifier": (small_classifier, ["predict", "predict_proba", "transform"]),
    "streams": (small_streams, ["predict", "transform"]),
    "detector": (
        lambda: lt.AnomalyDetector(small_features(), false_alarm_rate=0.1),
        ["predict", "anomaly_maps"],
    ),
    "index": (lambda: lt.ImageIndex(lt.DenseSIFT((4,))), ["search", "transform"]),
}


@pytest.fixture
def decoded(monkeypatch):
    counts, load = Counter(), ImageFile.ImageFile.load

    def counting(image):
        if image.tile:
            counts[image.fp.name] += 1
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", counting)
    return counts


def _fitted(name, stripes):
    paths, labels = lt.class_folders(stripes / "train")
    model = TASKS[name][0]()
    return model.fit(paths, labels) if isinstance(model, lt.ImageClassifier) else model.fit(paths)


@pytest.mark.parametrize("name", TASKS)
def test_a_fit_and_each_answer_decode_an_image_once(name, stripes, decoded):
    model = _fitted(name, stripes)
    assert list(decoded.values()) == [1] * 18
    for method in TASKS[name][1]:
        decoded.clear()
        getattr(model, method)(lt.class_folders(stripes / "test")[0])
        assert list(decoded.values()) == [1] * 9, method


def test_with_no_room_for_the_pixels_a_fit_decodes_again_to_the_same_model(stripes, decoded, monkeypatch):
    expected = _fitted("classifier", stripes).classifier_.coef_
    monkeypatch.setattr("lasc_torch.pipeline.pictures.free_memory", lambda _: 0)
    decoded.clear()
    close(_fitted("classifier", stripes).classifier_.coef_, expected, 0)
    assert set(decoded.values()) == {3}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("orientation", "shape"), [(1, (1400, 900)), (6, (900, 1400))])
def test_maps_have_the_size_that_a_viewer_shows(suffix, orientation, shape, stripes, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = (
        np.random.default_rng(0).integers(256, size=(28, 18, 3), dtype=np.uint8).repeat(50, 0).repeat(50, 1)
    )
    Image.fromarray(pixels).save(path := tmp_path / f"large.{suffix}", exif=exif)
    with warnings.catch_warnings(action="ignore"):
        assert _fitted("detector", stripes).set_params(max_size=100).anomaly_maps([path])[0].shape == shape
        assert _fitted("classifier", stripes).set_params(max_size=100).attributions(path).shape[1:] == shape


def test_a_stray_file_is_refused_at_once_and_files_cut_short_are_all_named(stripes, tmp_path):
    model = _fitted("classifier", stripes)
    paths, _ = lt.class_folders(stripes / "test")
    for name in ("first.png", "last.png"):
        (tmp_path / name).write_bytes(paths[0].read_bytes()[:-900])
    (tmp_path / "notes.png").write_text("no image")
    for stray in ("notes.png", "absent.png"):
        with pytest.raises(lt.UnreadableImageError, match=stray):
            model.transform_batches([*paths, tmp_path / stray])
    with pytest.raises(lt.UnreadableImageError, match=r"(?s)first\.png.*last\.png"):
        model.predict([tmp_path / "first.png", *paths * 30, tmp_path / "last.png"])
