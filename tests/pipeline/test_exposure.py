import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images

import lasc_torch as lt
from lasc_torch.pipeline.glances import glance
from tests.helpers import small_classifier

pytestmark = pytest.mark.filterwarnings("error:.*(to describe|far from those)")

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


@pytest.mark.parametrize("name", EMPTY)
def test_an_image_with_nothing_to_describe_is_named(name, model, train):
    images, labels = train
    with pytest.warns(UserWarning, match="1 of 19 .*image 18"):
        model.predict([*images, EMPTY[name]])
    with pytest.warns(UserWarning, match="1 of 19 .*image 18"):
        small_classifier().fit([*images, EMPTY[name]], [*labels, "flat"])
    with pytest.raises(ValueError, match="image 0, image 1"):
        small_classifier().fit([EMPTY[name]] * 2, [0, 1])


def test_a_small_mark_on_white_is_something_to_describe():
    pages = torch.ones(4, 1, 200, 200)
    pages[:, :, 90:110, 90:110] = torch.rand(4, 1, 20, 20)
    assert small_classifier().fit(pages).transform(pages).any(1).all()


def test_a_saved_model_warns_of_darker_and_of_blanker_images(model, train, tmp_path):
    lt.save(model, tmp_path / "model")
    loaded = lt.load(tmp_path / "model")
    images = [image / 255 for image in train[0]]
    loaded.predict([0.6 * image for image in images])
    with pytest.warns(UserWarning, match="18 of 18 .*value_range"):
        loaded.predict([image / 4 for image in images])
    with pytest.warns(UserWarning, match="18 of 18"):
        loaded.predict([torch.nn.functional.pad(image, (0, 200), value=0.5) for image in images])


def test_fitting_on_faint_images_names_the_range(train):
    images = [torch.nn.functional.pad(image / 255 / 8, (0, 100)) for image in train[0]]
    with pytest.warns(UserWarning, match="of white.*too faint.*value_range"):
        small_classifier().fit(images)
