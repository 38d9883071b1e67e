"""Programs and files of release 0.1.0, commit 6d83bef, keep working. `pin.py` wrote the expectations."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.exceptions import NotFittedError

import lasc_torch as lt
from tests.helpers import close
from tests.release import pin

PINNED = Path(__file__).parent / "0.1.0"
ARRAYS = dict(np.load(PINNED / "arrays.npz"))
SAVED = sorted(file.stem for file in PINNED.glob("*.safetensors"))


def _pinned(part):
    return json.loads((PINNED / f"{part}.json").read_text())


def _load(name):
    return lt.load(PINNED / f"{name}.safetensors", "cpu", backbone=pin.small_network())


def _assert_same_outputs(name, model):
    for key, value in pin.outputs(model, ARRAYS).items():
        close(value, ARRAYS[f"{name}.{key}"], 1e-2 if name == "tsne" else 1e-3)


@pytest.mark.parametrize("name", SAVED)
def test_saved_files_open_whole_and_survive_another_save(name, tmp_path):
    model = _load(name)
    _assert_same_outputs(name, model)
    assert all(hasattr(model, attribute) for attribute in _pinned("learnt")[name])
    lt.save(model, tmp_path / "again.safetensors")
    _assert_same_outputs(name, lt.load(tmp_path / "again.safetensors", "cpu", backbone=pin.small_network()))


def test_every_class_that_can_be_saved_has_a_file():
    classes = {name for name in _pinned("signatures") if name[0].isupper() and "." not in name}
    classes -= {"Bags", "Encoder"}
    assert {type(_load(name)).__name__ for name in SAVED} == classes


def test_an_old_classifier_takes_any_exposure_and_needs_a_new_fit_for_probabilities():
    model = _load("image_classifier")
    with warnings.catch_warnings(action="error"):
        model.predict(ARRAYS["pixels"] // 4)
    with pytest.raises(NotFittedError):
        model.predict_proba(ARRAYS["pixels"])


@pytest.mark.parametrize("name", ["pca", "deep_classifier"])
def test_an_old_model_that_was_saved_again_in_format_2_opens(name, tmp_path):
    with safe_open(PINNED / f"{name}.safetensors", "pt") as file:
        header = file.metadata() | {"format_version": "2"}
    save_file(load_file(PINNED / f"{name}.safetensors"), tmp_path / "again", header)
    _assert_same_outputs(name, lt.load(tmp_path / "again", "cpu", backbone=pin.small_network()))


@pytest.mark.parametrize("name", SAVED)
def test_a_model_pickles_within_one_version(name):
    _assert_same_outputs(name, pickle.loads(pickle.dumps(_load(name))))


def test_fitting_learns_the_same_attributes():
    learnt = _pinned("learnt")
    for name, model in pin._models(ARRAYS).items():
        assert [attribute for attribute in learnt[name] if not hasattr(model, attribute)] == [], name


def test_state_dict_keys_and_shapes():
    for name, encoder in pin.encoders().items():
        shapes = {key: list(tensor.shape) for key, tensor in encoder.state_dict().items()}
        del shapes["_extra_state"]
        assert shapes == _pinned("state_dict")[name]


def test_signatures_only_grow():
    today = pin.signatures()
    for name, pinned in _pinned("signatures").items():
        assert name in today
        if pinned is None:
            continue
        positional = [parameter for parameter in pinned if parameter[1] != "KEYWORD_ONLY"]
        assert today[name][: len(positional)] == positional, name
        assert all(parameter in today[name] for parameter in pinned), name
        added = [parameter for parameter in today[name] if parameter not in pinned]
        assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), name


def test_flags_only_grow():
    today = pin.flags()
    for command, pinned in _pinned("flags").items():
        assert len(today[command]["arguments"]) >= len(pinned["arguments"])
        assert pinned["options"].keys() <= today[command]["options"].keys()
        for flag, default in pinned["options"].items():
            # None stands for "not given", behind which a command may keep its default.
            assert today[command]["options"][flag] in (default, "None"), (command, flag)


def test_commands_print_the_same_keys_and_columns(tmp_path):
    today = pin.printed(ARRAYS, tmp_path)
    for command, keys in _pinned("printed").items():
        assert set(keys) <= set(today[command]), command
