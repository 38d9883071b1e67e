import math
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError

import lasc_torch as lt
from lasc_torch.tasks.defects.maps import spread
from lasc_torch.tasks.defects.thresholds import threshold_between, threshold_for_rate
from tests.helpers import close
from tests.tasks.tiles import small_features, stained, tiles

GOOD = tiles(6, seed=1)
DEFECTIVE, MASK = stained(tiles(6, seed=2))


def _detector(**settings):
    return lt.AnomalyDetector(**{"features": small_features(), "max_samples": 3000} | settings)


def _hottest(heat):
    return np.unravel_index(heat.argmax(), heat.shape)


@pytest.fixture(scope="module")
def detector():
    return _detector().fit(tiles(39))


def test_scores_verdicts_and_maps_agree(detector):
    images = [*GOOD, *DEFECTIVE]
    scores = detector.score_samples(images)
    peaks = np.array([heat.max() for heat in detector.anomaly_maps(images)])
    assert is_outlier_detector(detector)
    assert scores[:6].min() > scores[6:].max()
    assert (detector.predict(images) == np.where(peaks > 1, -1, 1)).all()
    assert (peaks[6:] > 1).all()
    assert detector.false_alarm_rate_ == 0.05
    close(peaks, scores / detector.offset_)
    close(detector.decision_function(images), scores + detector.threshold_)


def _places(detector, image):
    """The descriptors, their positions, and the score of the places."""
    bags = detector.features_.cpu()([lt.load_image(image)])
    dictionary = detector.encoder_.dictionary
    offsets = bags.values.double()[:, None] - dictionary.centers.cpu()
    bases = dictionary.bases.double().cpu()
    outside = offsets - torch.einsum("nmd,mdp,mep->nme", offsets, bases, bases)
    nearest = offsets.norm(dim=2).topk(3, largest=False).indices
    distances = outside.norm(dim=2).gather(1, nearest).amin(1)
    hottest = (_weights(bags.xy, 24, 0.5 / 12) @ distances).topk(24 * 24 // 64).values
    return bags.values.double(), bags.xy, (hottest[0] + hottest.mean()) / 2


def _weights(xy, side, width):
    cells = torch.cartesian_prod(*2 * [(torch.arange(side) + 0.5) / side]).double()
    return (-torch.cdist(cells, xy.double()).square() / (2 * width**2)).softmax(1)


@pytest.mark.parametrize("image", [GOOD[0], DEFECTIVE[0], GOOD[0] + np.uint8(12)])
def test_a_score_is_the_formula_s(detector, image):
    values, xy, of_places = _places(detector, image)
    weights = _weights(xy, 8, 0.3 / 8)
    good = torch.stack([weights @ _places(detector, each)[0] for each in tiles(39)], 1)
    ridge = 0.3 * (good - good.mean(1, keepdim=True)).square().sum(2).mean(1)[:, None, None]

    def squares(cells, others):
        offsets, scatter = (cells - others.mean(1))[:, :, None], others - others.mean(1, keepdim=True)
        solved = torch.linalg.solve(scatter.mT @ scatter + ridge * torch.eye(16), offsets)
        return (ridge * offsets.mT @ solved).flatten()

    usual = torch.stack([squares(good[:, row], good[:, torch.arange(39) != row]) for row in range(39)]).mean(
        0
    )
    usual = usual + usual.mean() / 2 + 0.02**2 * good.mean(1).square().sum(1).mean()
    of_layout = detector.scoring_.usual * (squares(weights @ values, good) / usual).max().sqrt()
    close(detector.score_samples([image])[0], -max(3 * of_places + of_layout, 3 * of_layout) / 4, 1e-3)


def test_spreading_reaches_cells_far_from_any_descriptor():
    xy = 0.5 + torch.cartesian_prod(torch.arange(20.0), torch.arange(20.0)).flip(1) / 1000
    close(spread(torch.full((1, 400), 3.0), xy[None], 0.5), torch.full((1, 40, 40), 3.0))


@pytest.mark.parametrize(
    "features",
    [small_features((96,), keep_aspect=True), small_features((64, 96)), lt.DenseSIFT((3,), stride=2)],
)
def test_maps_of_tall_grey_images_of_unequal_sizes(features):
    good = [tiles(1, seed, (96 + 8 * (seed % 3), 32 + seed % 2 * 30), channels=1)[0] for seed in range(20)]
    detector = _detector(features=features).fit(good)
    (image,), mask = stained(tiles(1, 50, (100, 40), channels=1), top=70, left=12)
    heat, other = detector.anomaly_maps([image, good[1]])
    assert (heat.shape, other.shape) == ((100, 40), (104, 62))
    assert mask[_hottest(heat)]
    assert heat.max() > 1


def test_a_map_has_the_size_of_an_image_that_was_scaled_down(device):
    detector = _detector(max_size=48).fit(tiles(20))
    large = torch.tensor(DEFECTIVE[0], device=device).repeat_interleave(3, 0).repeat_interleave(3, 1)
    (heat,) = detector.anomaly_maps([large.permute(2, 0, 1)])
    assert (heat.shape, heat.device) == ((144, 144), large.device)
    assert MASK[_hottest(heat.cpu().numpy()[1::3, 1::3])]


def test_several_products_in_one_model():
    detector = _detector().fit([*tiles(20), *tiles(20, period=20)])
    assert (detector.predict([*tiles(10, 5), *tiles(10, 6, period=20)]) == 1).sum() >= 16
    assert (detector.predict([*DEFECTIVE, *stained(tiles(5, 7, period=20))[0]]) == -1).all()


@pytest.mark.parametrize("n_images", [200, 600])
def test_false_alarms_come_at_the_rate_asked_for(n_images):
    # So many directions fit their own few descriptors far better than new ones.
    settings = {"encoder": lt.LASC(16, 4, 10), "max_samples": 400, "false_alarm_rate": 0.2}
    detector = _detector(features=small_features((16,)), **settings).fit(tiles(n_images, 0, (16, 16)))
    assert 0.08 < (detector.predict(tiles(400, 1, (16, 16))) == -1).mean() < 0.32


def test_the_threshold_comes_from_images_that_the_dictionary_has_not_seen():
    images = tiles(20, 0, (8, 8))
    detector = _detector(features=small_features((8,)), encoder=lt.LASC(16, 8, 8)).fit(images)
    assert detector.threshold_ > 1.3 * -detector.score_samples(images).min()


def test_copies_of_an_image_count_once():
    once = _detector().fit(tiles(20))
    assert _detector().fit([*tiles(20), *tiles(20)]).threshold_ == once.threshold_


@pytest.mark.parametrize(("count", "rate"), [(2, 1 / 3), (4, 0.2), (10, 1 / 11)])
def test_few_images_state_the_rate_that_they_allow(count, rate):
    with pytest.warns(UserWarning, match=f"{rate:.1%}"):
        detector = _detector().fit(tiles(count))
    assert detector.false_alarm_rate_ == pytest.approx(rate)
    assert MASK[_hottest(detector.anomaly_maps(DEFECTIVE[:1])[0])]


@pytest.mark.parametrize("n_copies", [1, 3])
def test_one_good_image_gives_scores_and_maps_but_no_verdicts(n_copies):
    one = tiles(1)
    with pytest.warns(UserWarning, match="no verdicts"):
        detector = _detector().fit([*one] * n_copies)
    assert math.isnan(detector.threshold_)
    assert detector.score_samples(GOOD).min() > detector.score_samples(DEFECTIVE).max()
    (heat,) = detector.anomaly_maps(DEFECTIVE[:1])
    assert MASK[_hottest(heat)]
    close(heat.max(), -detector.score_samples(DEFECTIVE[:1])[0])
    for verdicts in (detector.predict, detector.decision_function):
        with pytest.raises(ValueError, match="`calibrate`"):
            verdicts(GOOD)
    with pytest.raises(ValueError, match="other good parts"):
        detector.calibrate(one)
    assert (detector.calibrate(tiles(19, 3)).predict(DEFECTIVE) == -1).all()


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_is_a_defect_though_good_parts_are_plain_in_places(level):
    good = tiles(19)
    good[:, :, :24] = level
    detector = _detector().fit(good)
    blank = np.full_like(good[:1], level)
    assert detector.predict([good[0], *blank]).tolist() == [1, -1]
    (heat,) = detector.anomaly_maps(blank)
    scores, maps = detector.to_module().cpu()(torch.tensor(blank).permute(0, 3, 1, 2))
    close(scores, detector.score_samples(blank))
    close(maps[0], heat)
    assert heat.max() > 1


def test_to_dense_sift_a_dark_frame_and_one_too_small_are_defects():
    good = tiles(19)
    good[:, :, :30] = 0
    detector = _detector(features=lt.DenseSIFT((3,), stride=4), max_samples=600).fit(good)
    dark = np.random.default_rng(0).integers(2, size=good[0].shape, dtype=np.uint8)
    assert detector.predict([dark, good[0, :6, -6:], good[0]]).tolist() == [-1, -1, 1]


@pytest.mark.parametrize(("n_images", "rate"), [(19, 0.05), (99, 0.01), (50, 0.1), (9, 0.95)])
def test_the_rank_gives_the_stated_rate(n_images, rate):
    draws = np.random.default_rng(0).exponential(size=(4000, n_images + 1))
    found = [threshold_for_rate(row[1:], rate) for row in draws]
    alarms = np.mean([row[0] > threshold.distance for row, threshold in zip(draws, found, strict=True)])
    assert rate - 1 / (n_images + 1) < found[0].false_alarm_rate <= rate
    assert alarms == pytest.approx(found[0].false_alarm_rate, abs=3 * math.sqrt(rate * (1 - rate) / 4000))


def test_the_line_between_is_the_best_of_all():
    rng = np.random.default_rng(0)
    good, defective = rng.integers(10, size=30) * 1.0, rng.integers(5, 15, size=11) * 1.0

    def errors(line):
        return (good > line).mean() + (defective <= line).mean()

    assert errors(threshold_between(good, defective).distance) == min(map(errors, range(15)))


@pytest.mark.parametrize(("n_good", "n_defective", "shift"), [(2, 5, 4), (10, 10, 1), (12, 60, 0.5)])
def test_the_rate_of_the_line_between_holds(n_good, n_defective, shift):
    rng = np.random.default_rng(0)
    found = []
    for _ in range(500):
        with suppress(ValueError):
            found.append(threshold_between(rng.normal(size=n_good), rng.normal(shift, 1, n_defective)))
    lines, stated = np.transpose(found)
    assert norm.sf(lines).mean() < stated.mean() + 0.01
    assert stated.min() >= 1 / (n_good + 1)


def test_calibrating_moves_only_the_threshold(detector):
    detector = pickle.loads(pickle.dumps(detector))
    images, labels = [*GOOD, *DEFECTIVE], [1] * 6 + [-1] * 6
    scores = detector.score_samples(images)
    detector.calibrate(images, labels)
    assert detector.offset_ == pytest.approx((scores[:6].min() + scores[6:].max()) / 2)
    assert detector.predict(images).tolist() == labels
    assert (detector.set_params(false_alarm_rate=0.3).calibrate(GOOD).predict(GOOD) == -1).sum() == 1
    assert (detector.score_samples(images) == scores).all()
    with pytest.raises(ValueError, match="score no higher"):
        detector.calibrate(images, labels[::-1])


def test_images_labelled_defective_are_not_learnt(detector):
    again = _detector().fit([*tiles(39), *DEFECTIVE], [1] * 39 + [-1] * 6)
    assert again.threshold_ == detector.threshold_


def test_a_fitted_encoder_keeps_its_dictionary(detector):
    again = clone(detector).set_params(encoder=detector.encoder_).fit(tiles(19, 3))
    assert again.threshold_ == pytest.approx(
        max(float(_places(detector, image)[2]) for image in tiles(19, 3)), 1e-4
    )


def test_the_file_keeps_the_threshold_and_grows_only_by_fingerprints(detector, tmp_path):
    for name, model in {
        "some": detector,
        "more": _detector().fit(tiles(60)),
        "most": _detector().fit(tiles(120)),
    }.items():
        lt.save(model, tmp_path / name)
    assert abs((tmp_path / "more").stat().st_size - (tmp_path / "most").stat().st_size) < (120 - 60) * 600
    again = lt.load(tmp_path / "some", backbone=small_features().model)
    assert (again.decision_function(DEFECTIVE) == detector.decision_function(DEFECTIVE)).all()


def test_autocast_changes_nothing(detector):
    with torch.autocast("cpu"):
        scores = detector.score_samples(GOOD)
        (heat,) = detector.anomaly_maps(GOOD[:1])
    close(scores, detector.score_samples(GOOD))
    close(heat, detector.anomaly_maps(GOOD[:1])[0])


@pytest.mark.slow
def test_the_exported_module_gives_the_same(detector, device):
    pixels = torch.tensor(DEFECTIVE, device=device).permute(0, 3, 1, 2).contiguous()
    any_batch = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(detector.to_module(), (pixels[:2],), dynamic_shapes=any_batch)
    scores, maps = exported.module()(pixels)
    close(scores, detector.score_samples(DEFECTIVE), 1e-3)
    close(maps, np.stack(detector.anomaly_maps(DEFECTIVE)), 1e-3)


@pytest.mark.parametrize(
    ("settings", "labels", "error", "message"),
    [
        ({"false_alarm_rate": 5}, None, ValueError, "from 0 to 1"),
        ({"false_alarm_rate": 0}, None, ValueError, "strictly between"),
        ({"encoder": lt.VLAD(16, 2)}, None, TypeError, "LASC"),
        ({"encoder": lt.LASC(16, 4, 16)}, None, ValueError, "lower its subspace_dim"),
        ({"encoder": lt.LASC(8, 4, 2)}, None, ValueError, "in_features=16"),
        ({"preset": "best"}, None, ValueError, "'quick', 'thorough'"),
        ({"preset": "thorough"}, None, ValueError, "one or the other"),
        ({"channel_order": "gbr"}, None, ValueError, "'rgb', 'bgr'"),
        ({"full_resolution": "yes"}, None, ValueError, "full_resolution"),
        ({"full_resolution": True, "features": lt.DenseSIFT()}, None, ValueError, "a Backbone of one size"),
        ({"region": np.zeros((48, 48))}, None, ValueError, "next to no pixels"),
        ({"region": np.ones((48, 96))}, None, ValueError, "96 x 48 pixels"),
        ({"region": np.eye(96)}, None, ValueError, "too thin"),
        ({"region": (0, 0, 20, 20)}, None, ValueError, "an image or an array"),
        ({"region": "absent.png"}, None, ValueError, "absent.png"),
        ({}, [0, 0, 0, 1, 1, 1], ValueError, "1 for a good image and -1"),
        ({}, [True] * 6, ValueError, "1 for a good image and -1"),
        ({}, [-1] * 6, ValueError, "no image is labelled good"),
        ({}, [1], ValueError, "6 images"),
    ],
)
def test_refusals_leave_no_half_fit(settings, labels, error, message):
    detector = _detector(**settings)
    with pytest.raises(error, match=message):
        detector.fit(GOOD, labels)
    with pytest.raises(NotFittedError):
        detector.predict(GOOD)
