import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import lasc_torch as lt
from lasc_torch.tasks.defects import defaults
from lasc_torch.tasks.defects.masks import read_region
from lasc_torch.tasks.defects.views import View
from tests.helpers import close
from tests.tasks.tiles import once_jpeg, small_features, stained, stray, tiles

LEFT = np.tile(np.arange(48) < 24, (48, 1))


def _detector(**settings):
    return lt.AnomalyDetector(**{"features": small_features(), "max_samples": 3000} | settings)


@settings(deadline=None, derandomize=True, max_examples=25)
@given(st.integers(8, 30), st.integers(8, 30))
def test_tiles_join_into_the_map_of_the_whole_image(rows, columns):
    network = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 3, padding=1))
    features = lt.Backbone(network, "1", (32,), mean=(0, 0, 0), std=(1, 1, 1))
    images = torch.rand(2, 3, 4 * rows, 4 * columns)
    bags = View(features, True, None)(images)
    assert bags.grids == 2 * (((rows, columns),),)
    squeezed = network(F.interpolate(images, (32, 32), mode="bilinear", antialias=True))
    expected = (2 * network(images) + F.interpolate(squeezed, (rows, columns), mode="bilinear")) / 3
    close(bags.values, expected.permute(0, 2, 3, 1).flatten(0, 2))


def test_a_speck_in_a_long_strip_is_boxed_in_tiles_by_default(monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "preset_features", lambda *given: small_features())
    *good, strip = tiles(10, shape=(30, 2101), channels=1)
    strip[14:17, 1500:1503] = 255
    detector = lt.AnomalyDetector(false_alarm_rate=0.1, max_samples=3000).fit(good)
    lt.save(detector, tmp_path / "model")
    found = lt.load(tmp_path / "model", backbone=small_features().model).inspect(strip)
    left, top, right, bottom = found.defects[0].box
    assert 1490 < left <= 1501 < right < 1513
    assert top <= 15 < bottom
    close(detector.to_module().cpu()(torch.tensor(strip).permute(2, 0, 1)[None])[1][0], found.heat, 1e-3)
    close(detector.score_samples([strip[:, :700], strip])[1], found.score * detector.offset_)
    for choice in ({"full_resolution": False}, {"max_size": 320}):
        squeezed = lt.AnomalyDetector(false_alarm_rate=0.1, **choice).fit(good)
        assert not squeezed.full_resolution_


@pytest.mark.parametrize("full_resolution", [False, True])
def test_nothing_outside_the_region_counts(full_resolution, tmp_path):
    features = small_features((32,), window=3)
    fitted = _detector(features=features, region=LEFT, full_resolution=full_resolution).fit(tiles(19))
    lt.save(fitted, tmp_path / "model")
    detector = lt.load(tmp_path / "model", backbone=features.model)
    good = tiles(1, 5)
    cluttered = np.where(LEFT[:, :, None], good, stray())
    close(detector.score_samples(cluttered), fitted.score_samples(good), 1e-3)
    [frame], _ = stained(cluttered, left=14)
    found = detector.inspect(frame)
    assert found.defective
    assert not found.heat[~LEFT].any()
    close(detector.to_module().cpu()(torch.tensor(frame).permute(2, 0, 1)[None])[1][0], found.heat, 1e-3)
    assert detector.fit(tiles(19)).threshold_ == pytest.approx(fitted.threshold_)


def test_a_region_as_people_make_it(tmp_path):
    white = 255 * LEFT.astype(np.uint8)
    painted = np.dstack([np.full((48, 48, 3), 200, np.uint8), white])
    Image.fromarray(once_jpeg(white)).save(tmp_path / "mask.png")
    forms = [LEFT * 1.0, LEFT.tolist(), np.dstack([white] * 3), torch.tensor(LEFT)[None], painted]
    for region in (*forms, Image.fromarray(LEFT), Image.fromarray(painted), str(tmp_path / "mask.png")):
        assert (read_region(region, [(480, 480)]).numpy() == LEFT).all()


@pytest.mark.slow
@pytest.mark.parametrize("preset", defaults.PRESETS)
def test_long_images_keep_their_shape_and_the_file_its_networks(preset, data, tmp_path):
    folder = data / "defects/commutator"
    good = sorted((folder / "train/good").iterdir())[:4]
    detector = lt.AnomalyDetector(encoder=lt.LASC(384, 4, 16), preset=preset, false_alarm_rate=0.2).fit(good)
    assert detector.anomaly_maps(good[:1], full_size=False)[0].shape == (2 * 52, 2 * 20)
    lt.save(detector, tmp_path / "model")
    again = lt.load(tmp_path / "model")
    close(again.score_samples(good[:2]), detector.score_samples(good[:2]))
    close(again.fit(good).threshold_, detector.threshold_)
