"""Known 8-bit pictures, stored in a small part of a type's range. A fit must see what it sees in 8 bits."""

import numpy as np
import pytest
import torch
from PIL import Image

import lasc_torch as lt
from tests.helpers import close, small_classifier, smooth_images
from tests.tasks.tiles import small_features

pytestmark = pytest.mark.filterwarnings("error:.*(describe|range)")


def _pictures(n, seed):
    """In steps of 15, which every form below holds exactly, and with black and white in each."""
    steps = (smooth_images(n, 48, seed).mean(1) * 17).round().numpy().astype(np.uint8)
    steps[:, :4, :4], steps[:, :4, 4:8] = 0, 17
    return list(steps * np.uint8(15))


TRAIN, TEST = _pictures(12, 0), _pictures(4, 1)
LABELS = [0, 1] * 6
FORMS = {
    "twelve bits": (lambda x: x * np.uint16(16) + 1, (1, 4081)),
    "thermal": (lambda x: x + np.uint16(29000), (29000, 29255)),
    "dark": (lambda x: x // 15, (0, 17)),
    "faint floats": (lambda x: x / 255 / 16 + 0.5, (0.5, 0.5625)),
}


def _as(form, pictures):
    return [FORMS[form][0](picture) for picture in pictures]


@pytest.fixture(scope="module")
def plain():
    return small_classifier().fit(TRAIN, LABELS)


def _fitted(form, plain, **more):
    """With the plain model's dictionary, as `--dictionary` does, so that the codes can be compared."""
    return small_classifier(encoder=plain.encoder_, **more).fit(_as(form, TRAIN), LABELS)


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_model_gives_the_codes_of_eight_bits(form, plain, tmp_path):
    lt.save(_fitted(form, plain), tmp_path / "model")
    model = lt.load(tmp_path / "model")
    assert model.value_range_ == pytest.approx(FORMS[form][1])
    close(model.transform(_as(form, TEST)), plain.transform(TEST), 1e-3)
    # The same pictures from another camera, at their full 8 bits.
    close(model.transform(TEST), plain.transform(TEST), 1e-3)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (100, 150)])
def test_ordinary_images_keep_their_pixels(low, high):
    images = [(low + picture / 255 * (high - low)).astype(np.uint8) for picture in TRAIN]
    model = small_classifier(device="cpu").fit(images)
    assert model.value_range_ is None
    close(
        model.transform(images),
        model.encoder_(model.features_(list(torch.tensor(np.stack(images))[:, None]))),
    )


def test_a_small_mark_on_a_dark_ground_makes_no_dark_image():
    images = np.random.default_rng(0).integers(12, size=(6, 200, 200), dtype=np.uint8)
    images[:, 50:56, 70:76] = 250
    assert small_classifier().fit(images).value_range_ is None


def test_hot_pixels_missing_data_and_strays_do_not_hide_the_range():
    images = np.stack(_as("thermal", TRAIN * 2))
    images[:, 30:, :9], images[:, 30:, 9:18], images[:, 21, 21] = 0, 65535, 60000
    images[0], images[1] = 500, TRAIN[0] * np.uint16(257)
    assert small_classifier().fit(images).value_range_ == (29000, 29255)


def test_each_depth_in_a_training_set_has_its_own_range(plain):
    model = small_classifier(encoder=plain.encoder_).fit(TRAIN[:8] + _as("twelve bits", TRAIN[8:]))
    dim = [picture // 2 for picture in TEST]
    close(model.transform(dim + _as("twelve bits", TEST)), plain.transform(dim + TEST), 1e-3)


def test_a_given_range_wins(plain):
    halves = plain.transform([picture / 510 for picture in TEST])
    for model in (
        _fitted("dark", plain, value_range=(0, 34)),
        _fitted("dark", plain).set_params(value_range=(0, 34)),
    ):
        assert model.value_range_ == (0, 34)
        close(model.transform(_as("dark", TEST)), halves, 1e-3)


def test_a_model_of_eight_bits_names_every_file_of_twelve(plain, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(4)]
    pictures = [TEST[0], *_as("twelve bits", TEST[1:3]), TEST[3] * np.uint16(257)]
    for path, picture in zip(paths, pictures, strict=True):
        Image.fromarray(picture).save(path)
    with pytest.raises(lt.UnreadableImageError, match=r"1\.png.*--value-range") as caught:
        plain.transform(paths)
    assert list(caught.value.faults) == [1, 2]


def test_an_index_knows_its_images_again_under_a_learnt_range():
    images = _as("twelve bits", TRAIN)
    index = lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 4, 4)).fit(images)
    assert len(index.add(images).names_) == 12
    assert index.search(TRAIN, k=1)[1].ravel().tolist() == list(range(12))


def test_a_scratch_on_a_dark_part_is_found_where_it_is():
    good = np.random.default_rng(0).integers(5, 20, (20, 32, 32), dtype=np.uint8)
    detector = lt.AnomalyDetector(small_features(), false_alarm_rate=0.1).fit(good)
    assert detector.value_range_[1] < 20
    scratched = good[0].copy()
    scratched[4:10, 22:28] = 255
    [heat] = detector.anomaly_maps([scratched])
    assert heat[7, 25] > 1 > heat[25, 7]


def test_a_detector_takes_another_type_only_on_the_scale_that_it_learnt():
    detector = lt.AnomalyDetector(small_features(), false_alarm_rate=0.1).fit(_as("thermal", TRAIN))
    frames = _as("thermal", TEST)
    close(detector.score_samples([frame / 65535 for frame in frames]), detector.score_samples(frames), 1e-3)
    with pytest.raises(lt.UnreadableImageError, match=r"uint8.*--value-range"):
        detector.predict(TEST)


@pytest.mark.parametrize("max_size", [None, 36])
@pytest.mark.parametrize("form", FORMS)
def test_the_module_applies_the_range_to_stored_values(form, max_size, plain, device):
    model = _fitted(form, plain, max_size=max_size, device=device)
    module = model.to_module()
    stored = np.stack(_as(form, TEST))
    images = torch.tensor(stored.astype(np.float32) if form == "faint floats" else stored, device=device)[
        :, None
    ]
    assert module.input_dtype == images.dtype
    close(module(images)[:, 1], model.decision_function(list(stored)), 1e-2)
