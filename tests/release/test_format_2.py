"""Files of format version 2 keep opening. The `format_2*.py` beside this file wrote them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import lasc_torch as lt
from lasc_torch.storage.files import read_header
from tests.helpers import close
from tests.release import format_2, pin
from tests.tasks.search.pictures import write_leaves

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
    for needs_tokens in (lambda: index.search(pixels, rerank=5), index.duplicates):
        with pytest.raises(ValueError, match="rebuild"):
            needs_tokens()
    lt.save(index.remove(index.names_[:1]).add(pixels[:1]), kept / "photos.index")
    again = lt.load(kept / "photos.index")
    assert again.names_[:-1] == expected["names"][1:].tolist()
    assert again.search(pixels[:1], k=1)[1].item() == len(again.names_) - 1


def test_an_index_with_no_digests_follows_its_moved_files_and_keeps_its_dictionary(tmp_path):
    index = lt.load(shutil.copytree(PINNED.parent / "index-9583c0d/photos.index", tmp_path / "index"), "cpu")
    codes, entries = index.codes_.copy(), index._gallery.snapshot().entries()
    paths = write_leaves(tmp_path / "photos", range(20))
    for entry in entries:
        size, time = map(int, entry.stamp.split())
        (path := paths[0].with_name(Path(entry.name).name)).write_bytes(entry.name.encode().ljust(size))
        os.utime(path, ns=(time, time))
    index.sync(tmp_path / "photos", save_to=tmp_path / "index")
    path.rename(path.with_name("renamed.png"))
    index = lt.load(tmp_path / "index").sync()
    assert (len(index.names_), Path(index.names_[len(codes) - 1]).name) == (len(codes) + 20, "renamed.png")
    assert (index.codes_[: len(codes)] == codes).all()
