import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images

import lasc_torch as lt
from lasc_torch.data.faults import InputsError
from lasc_torch.pipeline.glances import glance
from tests.helpers import small_classifier
from tests.tasks.tiles import small_features

pytestmark = pytest.mark.filterwarnings("error:.*describe")

EMPTY = {
    "tiny": np.random.default_rng(0).random((12, 12)),
    "thin": np.random.default_rng(0).random((3, 200)),
    "one pixel": np.ones((1, 1)),
    "black": np.zeros((60, 60)),
    "red": np.tile(np.uint8([255, 0, 0]), (60, 60, 1)),
    "faint noise": np.random.default_rng(0).integers(100, 102, (60, 60), np.uint8),
}


@pytest.fixture(scope="module")
def train(stripes):
    paths, labels = lt.class_folders(stripes / "train")
    return [lt.load_image(path) for path in paths], labels


@pytest.fixture(scope="module")
def model(train):
    return small_classifier().fit(*train)


@pytest.mark.parametrize("factor", [1, 1 / 4, 1 / 16])
@pytest.mark.parametrize("photo", [0, 1])
def test_blankness_is_near_the_share_of_descriptors_that_are_zero(photo, factor):
    pixels = lt.load_image(load_sample_images().images[photo], 320, dtype=torch.float32) * factor
    zero_share = (~lt.DenseSIFT((4,))([pixels]).values.any(1)).float().mean()
    assert glance(pixels).blankness == pytest.approx(float(zero_share), abs=0.1)


def test_images_with_nothing_to_describe_get_no_label_and_are_all_named(model, train):
    with pytest.raises(InputsError, match=r"(?s)image 18 is 12 x 12.*image 21 is of one colour") as caught:
        model.predict([*train[0], *EMPTY.values()])
    assert list(caught.value.faults) == list(range(18, 18 + len(EMPTY)))
    assert len(model.transform(EMPTY.values())) == len(EMPTY)


@pytest.mark.parametrize("name", EMPTY)
def test_a_fit_needs_something_to_describe(name):
    with pytest.raises(ValueError, match=r"(?s)image 0.*image 1"):
        small_classifier().fit([EMPTY[name]] * 2, [0, 1])


def test_a_network_labels_tiny_images_only_if_it_was_fitted_on_such(train):
    images, labels = train
    tiny = [image[:, :8, :8] for image in images]
    with pytest.raises(InputsError, match="8 x 8"):
        lt.ImageClassifier(small_features()).fit(images, labels).predict(tiny)
    assert len(lt.ImageClassifier(small_features()).fit(tiny, labels).predict(tiny)) == 18


def test_a_blank_photo_in_a_library_is_ordinary(train):
    index = lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 4, 4)).fit([*train[0], EMPTY["black"]])
    assert len(index.add([EMPTY["red"]]).names_) == 20
    assert index.search([train[0][3], EMPTY["black"]], k=1)[1][0] == 3


def test_a_small_mark_on_white_is_something_to_describe():
    pages = torch.ones(4, 1, 200, 200)
    pages[:, :, 90:110, 90:110] = torch.rand(4, 1, 20, 20)
    assert small_classifier().fit(pages).transform(pages).any(1).all()


def test_a_saved_model_refuses_only_images_that_are_far_too_faint(model, train, tmp_path):
    lt.save(model, tmp_path / "model")
    loaded = lt.load(tmp_path / "model")
    images = [image / 255 for image in train[0]]
    assert loaded.predict([0.5 * image for image in images]).tolist() == train[1]
    faint = [torch.nn.functional.pad(image / 8, (0, 200)) for image in images]
    with pytest.raises(InputsError, match=r"too faint.*--value-range"):
        loaded.predict(faint)
    assert loaded.set_params(value_range=(0, 1 / 8)).predict(faint).shape == (18,)
