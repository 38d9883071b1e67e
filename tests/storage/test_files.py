import json
import re

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import lasc_torch as lt
from lasc_torch.storage import files
from tests.helpers import ENCODERS, PYRAMID, ROOT, close, fitted, python, random_bags, small_classifier


@pytest.fixture
def file(tmp_path):
    lt.save(fitted("lasc"), path := tmp_path / "model.safetensors")
    return path


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_encoders(name, dtype, file):
    encoder, bags = fitted(name, pyramid=PYRAMID, trainable=True).to(dtype), random_bags([50, 9], 8)
    lt.save(encoder, file)
    again = lt.load(file)
    assert again.settings() == encoder.settings()
    assert all(parameter.requires_grad for parameter in again.parameters())
    assert torch.equal(again(bags), encoder(bags))


@pytest.mark.parametrize("reducer", [None, lt.PCA(4, whiten=True)], ids=str)
def test_a_classifier_gives_the_same_bits_and_can_be_fitted_again(reducer, stripes, file):
    paths, labels = lt.class_folders(stripes / "train")
    svm = lt.LinearSVM((1, 10), class_weight={"flat": 2})
    model = small_classifier(classifier=svm, reducer=reducer, max_size=42).fit(paths, labels)
    lt.save(model, file)
    for again in (lt.load(file), lt.load(file).fit(paths, labels)):
        assert (again.decision_function(paths) == model.decision_function(paths)).all()
        assert again.predict(paths).tolist() == model.predict(paths).tolist()


@pytest.mark.parametrize(("written", "read"), [("triton", "auto"), ("cpu", "auto"), ("torch", "torch")])
def test_a_file_does_not_tie_its_reader_to_the_writer_s_hardware(written, read, stripes, file):
    paths, labels = lt.class_folders(stripes / "train")
    model = small_classifier().fit(paths, labels)
    scores = model.decision_function(paths)
    model.features_.backend = written
    model.encoder_.backend = written
    lt.save(model, file)
    again = lt.load(file, "cpu")
    assert (again.features_.backend, again.encoder_.backend, again.encoder.backend) == (read, read, read)
    close(again.decision_function(paths), scores, 1e-3)


def test_a_pipeline(file):
    bags = [bag.numpy() for bag in random_bags([30] * 12, 8)]
    labels = ["odd", "even"] * 6
    pipeline = make_pipeline(lt.BagEncoder(lt.LASC(8, 4, 2)), "passthrough", lt.PCA(3), lt.LinearSVM([1, 10]))
    with pytest.raises(NotFittedError):
        lt.save(pipeline, file)
    lt.save(pipeline.fit(bags, labels), file)
    again = lt.load(file)
    assert repr(again) == repr(pipeline)
    for model in (again, lt.load(file).fit(bags, labels)):
        assert (model.decision_function(bags) == pipeline.decision_function(bags)).all()


@pytest.mark.slow
def test_loading_imports_only_what_the_file_names(file):
    program = f"import sys, lasc_torch as lt; lt.load({str(file)!r}); print(*sys.modules)"
    unneeded = {"torch._dynamo", "sympy", "sklearn", "PIL", "lasc_torch.encoders.vlad", "lasc_torch.features"}
    assert unneeded.isdisjoint(python("-c", program).split())


def test_a_new_program_knows_every_private_stage_that_a_model_hands_out():
    source = "".join(file.read_text() for file in (ROOT / "lasc_torch").rglob("*.py"))
    names = re.findall(r"^@register\n(?:@.*\n)*class (\w+)", source, re.MULTILINE)
    assert "StreamEncoder" in names
    program = "import sys; from lasc_torch.storage.forms import stored_class; "
    program += "print(*(stored_class(name).__name__ for name in sys.argv[1:]))"
    assert python("-c", program, *names).split() == names


def test_format_version_1_still_opens():
    images = np.load(ROOT / "tests/saved/images.npz")
    model = lt.load(ROOT / "tests/saved/version1.safetensors")
    close(model.decision_function(list(images["pixels"])), images["scores"], 1e-3)
    assert model.classes_.tolist() == ["flat", "slanted", "upright"]


def _edited(file, change):
    with safe_open(file, "pt") as opened:
        header = opened.metadata()
    model = json.loads(header["model"])
    change(header, model)
    save_file({k: t.clone() for k, t in load_file(file).items()}, file, header | {"model": json.dumps(model)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(format_version="99"), "version 99 .* upgrade"),
        (lambda header, _: header.pop("format"), "did not write it"),
        (lambda _, model: model.update({"class": "os.system"}), "unknown class"),
        (lambda _, model: model.update({"class": "load_image"}), "unknown class"),
        (lambda _, model: model.update({"class": "sklearn.datasets.fetch_openml"}), "unknown class"),
        (lambda _, model: model.update({"class": "sklearn.pipeline.make_union"}), "unknown class"),
        (lambda _, model: model["settings"].update(power={"function": "numpy.load"}), "unknown entry"),
        (
            lambda _, model: model.update({"class": "sklearn.decomposition.PCA", "state": {"transform": 1}}),
            "no PCA learns",
        ),
        (lambda _, model: model["settings"].update(power={"dtype": "load"}), "unknown entry"),
        (lambda _, model: model["settings"].update(n_subspaces=10**9), "from 1 to"),
        (lambda _, model: model["settings"].update(n_subspaces=2**18), "damaged"),
        (lambda _, model: model["settings"].update(surprise=1), "damaged"),
        (lambda _, model: model["state"].pop("log_sigma"), "damaged"),
        (
            lambda _, model: model.update({"class": "PCA", "settings": {}, "state": {"fit": 1}}),
            "no PCA learns",
        ),
        (lambda _, m: m.update({"class": "Backbone", "settings": {"model": "hf-hub:a/b"}}), "no model name"),
    ],
)
def test_edited_files_are_refused(file, change, message):
    _edited(file, change)
    with pytest.raises(ValueError, match=message):
        lt.load(file)


def test_foreign_and_truncated_files(file):
    for damage in (lambda: file.write_bytes(file.read_bytes()[:-9]), lambda: torch.save({}, file)):
        damage()
        with pytest.raises(ValueError, match=file.name):
            lt.load(file)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file(file, fault, monkeypatch):
    def fail(tensors, path, header):
        path.write_bytes(b"half")
        raise fault

    before = file.read_bytes()
    monkeypatch.setattr(files, "save_file", fail)
    with pytest.raises(type(fault)):
        lt.save(fitted("vlad"), file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]
