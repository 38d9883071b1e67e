import copy
import warnings

import numpy as np
import pytest

import lasc_torch as lt
from lasc_torch.tasks.defects.screening import alike, fingerprint, first_frames
from tests.tasks.tiles import frames, once_jpeg, small_features, stained, stray, tiles

pytestmark = pytest.mark.filterwarnings("ignore:the threshold is set for")

DEFECTIVE, _ = stained(tiles(6, seed=2))
BLACK = np.zeros((48, 48, 3), np.uint8)


def _detector(**settings):
    return lt.AnomalyDetector(**{"features": small_features(), "max_samples": 3000} | settings)


def _memorizing(**settings):
    """So many directions fit their own images far better than new ones."""
    return _detector(encoder=lt.LASC(16, 24, 12), **settings)


def _false_alarms(detector):
    return (detector.predict(tiles(100, 99)) == -1).mean()


@pytest.fixture(scope="module")
def detector():
    return _detector().fit(tiles(19))


@pytest.mark.slow
def test_frames_of_a_part_are_held_out_together():
    draws = [frames(tiles(6, seed), 4) for seed in range(4)]
    detectors = [_memorizing().fit(images) for images in draws]
    assert {each.false_alarm_rate_ for each in detectors} == {1 / 7}
    assert np.mean([_false_alarms(each) for each in detectors]) < 0.25
    apart = _memorizing(distinct_parts=True).fit(draws[0])
    assert (apart.false_alarm_rate_, _false_alarms(apart) > 0.8) == (1 / 25, True)


@pytest.mark.parametrize(
    "retake", [lambda image: np.roll(image, 1, 1), lambda image: (0.9 * image).astype(np.uint8)]
)
def test_a_shift_or_another_exposure_makes_no_new_part(retake):
    parts = tiles(6)
    assert _detector().fit([*parts, *map(retake, parts)]).false_alarm_rate_ == 1 / 7


@pytest.mark.slow
@pytest.mark.parametrize(("n_parts", "n_frames", "rate"), [(6, 90, 1 / 7), (520, 2, 10 / 201)])
def test_frames_count_once_among_many_images(n_parts, n_frames, rate):
    assert _detector().fit(frames(tiles(n_parts), n_frames)).false_alarm_rate_ == rate


def test_many_frames_of_one_scene_are_how_it_looks():
    scene = frames(tiles(1), 60)
    detector = _detector().fit(scene[:19])
    assert detector.false_alarm_rate_ == 0.05
    assert detector.calibrate(scene[19:]).false_alarm_rate_ == 2 / 42


@pytest.mark.parametrize(
    "odd", [[stray()], [BLACK], [DEFECTIVE[0]], [stray(), BLACK, stray(1)], [stray(), stray()]]
)
def test_strays_are_set_aside_and_named(odd):
    images = [DEFECTIVE[1], *odd, *tiles(30)]
    with pytest.warns(UserWarning, match="set aside.*image 1[.,]"):
        detector = _detector().fit(images, [-1] + [1] * (len(images) - 1))
    assert detector.set_aside_.tolist() == list(range(1, len(odd) + 1))
    assert detector.false_alarm_rate_ == 1 / 31
    assert (detector.predict([*DEFECTIVE, *odd]) == -1).all()
    with warnings.catch_warnings(action="ignore"):
        assert detector.threshold_ == detector.calibrate(images[1:]).threshold_


def test_a_few_images_of_a_more_varied_product_are_no_strays():
    rng = np.random.default_rng(0)
    blocks = rng.integers(40, 216, size=(5, 12, 12, 3)).repeat(4, 1).repeat(4, 2)
    checkers = 30 * (np.indices((48, 48)).sum(0) % 2)[:, :, None]
    other = frames(blocks + checkers, 1, noise=15)
    detector = _detector().fit([*tiles(25), *other])
    assert -detector.score_samples(other).max() > -2 * detector.score_samples(tiles(5, 1)).min()
    assert len(detector.set_aside_) == len(detector.calibrate([*tiles(20, 1), *other]).set_aside_) == 0


def test_calibrate_and_a_fitted_encoder_set_strays_aside_too(detector):
    good = tiles(19, 1)
    for learn in (copy.deepcopy(detector).calibrate, _detector(encoder=detector.encoder_).fit):
        with pytest.warns(UserWarning, match="image 19, image 20"):
            learnt = learn([*good, stray(), BLACK])
        assert learnt.threshold_ == pytest.approx(-learnt.score_samples(good).min())


def test_calibrate_knows_the_images_of_fit_after_save_and_load(tmp_path):
    seen = tiles(10)
    fitted = _memorizing().fit(seen)
    lt.save(fitted, tmp_path / "model")
    for images in (seen, [*seen, *seen], frames(seen, 2)):
        again = lt.load(tmp_path / "model", backbone=small_features().model).calibrate(images)
        assert (again.threshold_, again.false_alarm_rate_) == (fitted.threshold_, 1 / 11)
    assert _false_alarms(again) < 0.25
    assert again.calibrate([*seen[:4], *frames(tiles(5, 1), 3)]).false_alarm_rate_ == 1 / 10


def test_two_good_images_beside_defects_promise_one_in_three(detector):
    calibrated = copy.deepcopy(detector).calibrate([*tiles(2, 1), *DEFECTIVE, BLACK], [1] * 2 + [-1] * 7)
    assert calibrated.false_alarm_rate_ == 1 / 3
    assert (calibrated.predict([*DEFECTIVE, BLACK]) == -1).all()


def _parts(images):
    fingerprints = np.stack([fingerprint(lt.load_image(image)) for image in images])
    return len(set(first_frames(alike(fingerprints, only_copies=False))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("product", "n_retakes"),
    [("bottle", 1), ("toothbrush", 1), ("commutator", 1), ("boards", 3), ("solar_cells", 0), ("fabric", 0)],
)
def test_real_parts_stay_apart_and_their_frames_do_not(product, n_retakes, data):
    paths = sorted((data / "defects" / product / "train/good").iterdir())
    assert _parts(paths) == len(paths) - n_retakes
    parts = [lt.load_image(path).permute(1, 2, 0).squeeze(2).numpy() for path in paths[:6]]
    retakes = [
        (once_jpeg(part, 90), *frames(np.stack([part, np.roll(part, 2, 1)]), 1, noise=2)) for part in parts
    ]
    assert _parts([*parts, *(image for some in retakes for image in some)]) == 6
