from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image
from skimage.measure import label, regionprops

import lasc_torch as lt
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.tasks.defects.inspection import defects_in
from tests.helpers import close
from tests.tasks.tiles import small_features, stained, tiles


def _red(count, seed=0):
    return (tiles(count, seed) * (1.2, 0.8, 0.5)).astype(np.uint8)


@pytest.fixture(scope="module")
def detector():
    return lt.AnomalyDetector(small_features(), max_samples=3000).fit(_red(39))


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(kind, name):
        method = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *arguments: counts.update([name]) or method(*arguments))

    count(ImageSettings, "read")
    count(lt.Backbone, "describe")
    return counts


def test_one_pass_gives_what_the_three_calls_give(detector, tmp_path, calls):
    for image in (_red(1, 5)[0], stained(_red(1, 5))[0][0]):
        Image.fromarray(image).save(path := tmp_path / "frame.png")
        calls.clear()
        found = detector.inspect(path)
        assert calls == {"read": 1, "describe": 1}
        assert found.score == pytest.approx(detector.score_samples([path])[0] / detector.offset_)
        assert found.defective is bool(detector.predict([path]) == -1) is bool(found.defects)
        close(found.heat, detector.anomaly_maps([path])[0])
    assert (found.defective, found.reason) == (True, None)


def test_boxes_are_in_the_frame_s_own_pixels_and_the_worst_comes_first(detector, device):
    frame = _red(1, 5)[0]
    frame[4:12, 32:44] = 255
    frame[36:40, 8:12] //= 3
    large = torch.tensor(frame, device=device).repeat_interleave(20, 0).repeat_interleave(20, 1)
    found = detector.inspect(large.permute(2, 0, 1))
    assert (found.heat.shape, found.heat.device) == ((960, 960), large.device)
    worst, lesser = found.defects
    assert found.score == worst.score > lesser.score > 1
    for defect, truth in ((worst, (32, 4, 44, 12)), (lesser, (8, 36, 12, 40))):
        assert np.abs(np.divide(defect.box, 20) - truth).max() < 6
    assert detector.inspect(large, min_area=lesser.area + 1).defects == [worst]
    assert detector.inspect(large, min_area=worst.area + 1).defective is False


@settings(deadline=None, derandomize=True)
@given(arrays(np.uint8, (7, 9)))
def test_defects_are_scikit_image_s_regions(levels):
    heat = levels.astype(np.float32) / 100
    regions = regionprops(label(heat > 1), heat)
    expected = [(tuple(np.take(each.bbox, (1, 0, 3, 2))), each.area, each.intensity_max) for each in regions]
    assert sorted(defects_in(heat)) == sorted(expected)


def test_a_frame_with_red_and_blue_exchanged_stays_a_defect_and_says_why(detector):
    good = [image for image in _red(12, 5) if not detector.inspect(image).defective]
    found = [detector.inspect(image[:, :, ::-1]) for image in good]
    assert len(found) > 9
    assert all(each.defective and 'channel_order="bgr"' in each.reason for each in found)
    assert detector.inspect(stained(_red(1, 5))[0][0, :, :, ::-1]).reason is None


def test_the_channel_order_holds_for_arrays_and_tensors_but_not_for_files(detector, tmp_path):
    [image], _ = stained(_red(1, 5))
    Image.fromarray(image).save(tmp_path / "frame.png")
    bgr = lt.AnomalyDetector(small_features(), max_samples=3000, channel_order="bgr")
    bgr.fit(_red(39)[..., ::-1])
    tensor = torch.tensor(image).permute(2, 0, 1).flip(0)
    with_alpha = np.dstack([image[:, :, ::-1], np.full((48, 48), 255, np.uint8)])
    frames = [image[:, :, ::-1], with_alpha, tensor, tmp_path / "frame.png", Image.fromarray(image)]
    expected = detector.score_samples([image])
    close(bgr.score_samples(frames), expected.repeat(5))
    close(bgr.to_module().cpu()(tensor[None])[0], expected)
    close(bgr.set_params(channel_order="rgb").score_samples([image]), expected)


def test_a_blank_frame_says_so_and_one_part_gives_no_verdict(detector):
    found = detector.inspect(np.zeros((48, 48, 3), np.uint8), min_area=5000)
    assert (found.defects[0].box, "of one colour" in found.reason) == ((0, 0, 48, 48), True)
    with pytest.warns(UserWarning, match="no verdicts"):
        found = lt.AnomalyDetector(small_features()).fit(_red(1)).inspect(stained(_red(1, 5))[0][0])
    assert (found.defective, found.defects, found.heat.max()) == (None, [], found.score)


def test_refusals(detector):
    for frames in (list(_red(2)), _red(2)):
        with pytest.raises(TypeError, match="one frame"):
            detector.inspect(frames)
    with pytest.raises(ValueError, match="min_area"):
        detector.inspect(_red(1)[0], min_area=-1)
