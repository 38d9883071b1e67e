"""Files of format version 3 keep opening, and earlier ones take no range. `format_3*.py` wrote them."""

from pathlib import Path

import numpy as np
import pytest
import torch

import lasc_torch as lt
from tests.helpers import close
from tests.release.format_3 import TWELVE_BITS
from tests.tasks.tiles import small_features

RELEASES = Path(__file__).parent


def test_a_learnt_range_gives_the_same_scores():
    model = lt.load(RELEASES / "format-3/learnt_range.safetensors", "cpu")
    assert model.value_range_[1] < 4096
    close(model.decision_function(TWELVE_BITS), np.load(RELEASES / "format-3/outputs.npz")["scores"], 1e-3)


@pytest.mark.parametrize("name", ["bag_regressor", "bag_extremes"])
def test_a_model_of_bags_gives_the_same_scores(name):
    kept = np.load(RELEASES / "format-3/outputs_of_bags.npz")
    model = lt.load(RELEASES / f"format-3/{name}.safetensors", "cpu")
    close(getattr(model, "decision_function", model.predict)(kept["bags"]), kept[name], 1e-3)


def test_a_detector_gives_the_same_maps():
    kept = np.load(RELEASES / "format-3/outputs_of_defects.npz")
    model = lt.load(
        RELEASES / "format-3/anomaly_detector.safetensors", "cpu", backbone=small_features().model
    )
    close(np.stack(model.anomaly_maps(kept["frames"])), kept["maps"], 1e-3)


def test_an_index_with_tokens_finds_its_photos_and_gives_the_same_matches():
    folder = RELEASES.resolve() / "format-3/library"
    kept, index = np.load(folder / "outputs.npz"), lt.load(folder / "index", "cpu")
    assert index.sync().names_ == sorted(map(str, folder.glob("photos/*")))
    scores, rows = index.search(index.names_[:3], k=4)
    close(scores, kept["scores"], 0.02)
    assert (rows[:, 0] == kept["rows"][:, 0]).all()
    assert index.duplicates()[0].tolist() == [[1, 3]]


def test_an_earlier_model_that_may_have_seen_faint_images_reads_them_as_it_did():
    model = lt.load(RELEASES / "0.1.0/image_classifier.safetensors", "cpu")
    images = [*TWELVE_BITS, np.zeros_like(TWELVE_BITS[0])]
    codes = model.encoder_(model.features_(torch.tensor(np.stack(images) / 65535)))
    close(model.transform(images), codes)
    assert len(model.predict(images)) == len(images)
