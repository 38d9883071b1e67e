"""What stands in place of a list of images."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from tests.helpers import close, small_classifier, smooth_images

FRAMES = (smooth_images(6) * 255).to(torch.uint8).permute(0, 2, 3, 1).numpy()
GREY = FRAMES[..., 0]


@pytest.fixture(scope="module")
def model():
    return small_classifier().fit(list(FRAMES))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_a_generator_that_fills_one_buffer(kind, model):
    def camera():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame
            yield kind(buffer)

    close(model.transform(camera()), model.transform(list(FRAMES)))


def test_the_frames_of_an_animation(model, tmp_path):
    first, *others = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "a.png", save_all=True, append_images=others)
    with Image.open(tmp_path / "a.png") as film:
        close(model.transform(ImageSequence.Iterator(film)), model.transform(list(FRAMES)))


@pytest.mark.parametrize(
    "image",
    [FRAMES[0], torch.tensor(FRAMES[0]), GREY[0], GREY[:1], GREY[0, :, :, None], Image.fromarray(FRAMES[0])],
)
def test_one_bare_image_gets_one_answer(image, model):
    close(model.transform(image), model.transform([image]))


@pytest.mark.parametrize("batch", [GREY, GREY[:2], GREY[:4], FRAMES[:3], FRAMES[:3].transpose(0, 3, 1, 2)])
def test_a_batch_gets_an_answer_for_each(batch, model):
    close(model.transform(batch), model.transform(list(batch)))


def test_what_could_be_either_is_refused(model):
    with pytest.raises(ValueError, match=r"\[array\].*list\(array\)"):
        model.transform(GREY[:3])
    with pytest.raises(ValueError, match="bands="):
        model.transform(np.dstack([FRAMES[0]] * 4))
