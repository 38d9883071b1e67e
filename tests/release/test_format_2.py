"""Files of format version 2 keep opening. The `format_2*.py` beside this file wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lasc_torch as lt
from lasc_torch.storage.files import read_header
from tests.helpers import close
from tests.release import format_2, pin

PINNED = Path(__file__).parent / "format-2"
INPUTS = dict(np.load(format_2.FORMAT_1 / "arrays.npz"))
OUTPUTS = {name: value for file in PINNED.glob("outputs*.npz") for name, value in np.load(file).items()}
SAVED = sorted(file.stem for file in PINNED.glob("*.safetensors"))


def _load(name):
    return lt.load(PINNED / f"{name}.safetensors", "cpu", backbone=pin.small_network())


@pytest.mark.parametrize("name", SAVED)
def test_it_gives_the_same_outputs(name):
    for key, value in format_2.outputs(_load(name), INPUTS).items():
        close(value, OUTPUTS[f"{name}.{key}"], 1e-2 if name == "tsne" else 1e-3)


def test_a_classifier_of_ordinary_images_refuses_what_it_would_misread():
    model = _load("image_classifier")
    with pytest.raises(ValueError, match="one colour"):
        model.predict(INPUTS["pixels"][:1] * 0)
    with pytest.raises(ValueError, match="value-range"):
        model.predict(INPUTS["pixels"][:1].astype(np.uint16) * 16)


def test_every_class_that_can_be_saved_has_a_file():
    never_saved = {"Bags", "Encoder", "Features", "BackendError", "UnreadableImageError"}
    classes = {name for name in lt.__all__ if name[0].isupper()} - never_saved
    later = {read_header(file)["model"]["class"] for file in PINNED.parent.glob("format-3/*.safetensors")}
    assert {type(_load(name)).__name__ for name in SAVED} | later == classes | {"Pipeline"}


def test_an_index_of_files_opens_whole_and_takes_changes(tmp_path):
    kept = shutil.copytree(PINNED.parent / "index-9583c0d", tmp_path / "kept")
    expected = np.load(kept / "outputs.npz")
    pixels = list(INPUTS["pixels"])
    index = lt.load(kept / "photos.index", "cpu")
    assert index.names_ == expected["names"].tolist()
    scores, rows = index.search(pixels, k=3)
    close(scores, expected["scores"], 1e-3)
    assert (rows == expected["rows"]).all()
    lt.save(index.remove(index.names_[:1]).add(pixels[:1]), kept / "photos.index")
    again = lt.load(kept / "photos.index")
    assert again.names_[:-1] == expected["names"][1:].tolist()
    assert again.search(pixels[:1], k=1)[1].item() == len(again.names_) - 1
