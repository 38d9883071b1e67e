import copy

import numpy as np
import pytest

import lasc_torch as lt
from lasc_torch.tasks.defects import additions
from tests.tasks.tiles import frames, small_features, stained, tiles

pytestmark = pytest.mark.filterwarnings("ignore:the threshold is set for")

DEFECTIVE, _ = stained(tiles(6, seed=2))
NEW = tiles(300, 99)


def _detector(**settings):
    return lt.AnomalyDetector(**{"features": small_features(), "max_samples": 3000} | settings)


def _labelled(images):
    """With a label, which does no harm."""
    images = images.copy()
    images[:, 32:40, 8:20] = (250, 30, 30)
    return images


def _other_product(count, seed):
    return frames(tiles(count, seed, period=20).transpose(0, 2, 1, 3), 1, seed, noise=8)


def _alarms(detector, images):
    return (detector.predict(images) == -1).mean()


@pytest.fixture(scope="module")
def fitted():
    return _detector().fit(tiles(59))


@pytest.fixture
def detector(fitted):
    return copy.deepcopy(fitted)


def test_a_false_alarm_and_its_like_pass_and_defects_do_not(detector, fitted, tmp_path):
    alarm, *alike = _labelled(tiles(11, 3))
    assert _alarms(detector, [alarm, *alike]) == 1
    lt.save(detector, tmp_path / "model")
    detector = lt.load(tmp_path / "model", backbone=small_features().model)
    assert detector.partial_fit([alarm]) is detector
    lt.save(detector, tmp_path / "model")
    detector = lt.load(tmp_path / "model", backbone=small_features().model)
    assert _alarms(detector, [alarm, *frames(alarm[None], 3)]) == 0
    assert _alarms(detector, DEFECTIVE) == _alarms(detector, _labelled(DEFECTIVE)) == 1
    assert (detector.threshold_, detector.false_alarm_rate_) == (fitted.threshold_, 0.05)
    assert (detector.score_samples(NEW) >= fitted.score_samples(NEW) - 1e-6).all()
    assert _alarms(detector.partial_fit(alike[:4]), alike[4:]) < 0.5


def test_alarms_that_were_picked_do_not_raise_the_threshold(detector, fitted):
    alarms = NEW[np.argsort(detector.score_samples(NEW))[:8]]
    detector.partial_fit(alarms[:6])
    for alarm in alarms[6:]:
        detector.partial_fit([alarm])
    assert _alarms(detector, alarms) == 0
    assert detector.threshold_ == fitted.threshold_


def test_the_rate_holds_for_a_more_varied_product(detector):
    assert _alarms(detector, _other_product(10, 1)) == 1
    detector.partial_fit(_other_product(59, 2))
    assert 0.005 < _alarms(detector, [*NEW[:150], *_other_product(150, 3)]) < 0.11
    assert _alarms(detector, DEFECTIVE) == 1


def test_more_parts_bring_the_rate_that_few_could_not():
    detector = _detector().partial_fit(tiles(4))
    assert detector.false_alarm_rate_ == 0.2
    assert detector.partial_fit(frames(tiles(4), 2)).false_alarm_rate_ == 0.2
    assert detector.partial_fit(tiles(35, 1)).false_alarm_rate_ == 0.05
    assert _alarms(detector, NEW) < 0.11
    with pytest.warns(UserWarning, match="no verdicts"):
        detector.fit(tiles(1))
    assert detector.partial_fit(tiles(3, 1)).false_alarm_rate_ == 0.25
    assert _alarms(detector, DEFECTIVE) == 1


def test_a_line_that_defects_have_set_stays(detector):
    line = detector.calibrate([*tiles(6, 1), *DEFECTIVE], [1] * 6 + [-1] * 6).threshold_
    assert detector.partial_fit(tiles(20, 4)).threshold_ == line


def test_the_sample_is_bounded_and_the_newest_alarm_passes(detector, monkeypatch):
    monkeypatch.setattr(additions, "MOST_SAMPLED", 500)
    for seed in range(4):
        detector.partial_fit(_other_product(4, seed))
        assert 400 < len(detector.added_descriptors_) <= 500
    alarm = _labelled(tiles(1, 3))
    assert _alarms(detector.partial_fit(alarm), alarm) == 0


def test_blanks_and_bad_input_change_nothing(detector, fitted):
    black = np.zeros((48, 48, 3), np.uint8)
    with pytest.raises(ValueError, match="blank"):
        detector.partial_fit([black])
    with pytest.raises(lt.UnreadableImageError):
        detector.partial_fit([DEFECTIVE[0], "absent.png"])
    assert (detector.score_samples(DEFECTIVE) == fitted.score_samples(DEFECTIVE)).all()
    with pytest.warns(UserWarning, match="image 2"):
        detector.partial_fit([DEFECTIVE[0], NEW[0], black], [-1, 1, 1])
    assert detector.predict([DEFECTIVE[0], black]).tolist() == [-1, -1]


@pytest.mark.parametrize("side", [1, 4, 8, 44])
def test_a_blot_of_one_descriptor_or_of_many_equal_ones_is_taken_in(detector, side):
    [image] = tiles(1, 3)
    image[:side, :side] = (255, 0, 255)
    assert np.isfinite(detector.partial_fit([image]).score_samples(NEW[:3])).all()
    assert detector.predict([image, DEFECTIVE[0]]).tolist() == [1, -1]
