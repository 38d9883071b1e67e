import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import lasc_torch as lt
from lasc_torch.pipeline import codes
from tests.helpers import close, python, small_classifier


@pytest.fixture(scope="module")
def train(stripes):
    return lt.class_folders(stripes / "train")


@pytest.fixture(scope="module")
def model(train):
    return small_classifier().fit(*train)


def test_it_learns_and_is_its_stages_in_turn(model, stripes, device):
    paths, labels = lt.class_folders(stripes / "test")
    assert model.predict(paths).tolist() == labels
    assert model.score(paths, labels) == 1
    assert not model.encoder.is_fitted
    images = [lt.load_image(path).to(device) for path in paths]
    close(model.transform(paths), model.encoder_(model.features_(images)))
    assert model.transform(images).device == images[0].device


def test_the_defaults_are_the_paper_s_sizes(train):
    encoder = lt.ImageClassifier().fit(train[0]).encoder_
    assert (encoder.n_subspaces, encoder.subspace_dim, encoder.k, encoder.out_features) == (
        256,
        64,
        3,
        262_144,
    )


def test_blank_and_tiny_images(model):
    with pytest.warns(UserWarning, match="2 of 2 images have nothing to describe"):
        blank, tiny = model.transform([np.zeros((50, 50)), np.ones((8, 8))])
    assert np.isfinite(blank).all()
    assert not tiny.any()


def test_a_dictionary_from_unlabelled_images_is_kept(train):
    unlabelled = small_classifier().fit(train[0][::2])
    with pytest.raises(NotFittedError, match="without labels"):
        unlabelled.predict(train[0])
    model = small_classifier(encoder=unlabelled.encoder_).fit(*train)
    assert (model.transform(train[0]) == unlabelled.transform(train[0])).all()


@pytest.mark.parametrize("reducer", [None, lt.PCA(5), lt.LDA(shrinkage=0.1)], ids=str)
def test_codes_that_outgrow_memory_go_to_disk(train, reducer, monkeypatch):
    expected, written = small_classifier(reducer=reducer).fit(*train), []
    monkeypatch.setattr(codes, "free_memory", lambda _: 0)
    monkeypatch.setattr("lasc_torch.learning.shards.SHARD_BYTES", 5 * 4 * 96)
    monkeypatch.setattr(
        codes, "write_shard", lambda *a, write=codes.write_shard: written.append(write(*a)) or a[0]
    )
    close(clone(expected).fit(*train).decision_function(train[0]), expected.decision_function(train[0]), 1e-3)
    assert len(written) == 4
    assert not any(path.exists() for path in written)


def test_faults_are_found_before_the_work_and_spare_the_earlier_fit(train, tmp_path, monkeypatch):
    (paths, labels), model = train, small_classifier().fit(*train)
    before = model.encoder_
    monkeypatch.setattr(lt.DenseSIFT, "_run_op", None)
    (bad := tmp_path / "bad.png").write_text("not a picture")
    for arguments, message in (
        (([*paths, bad], [*labels, "flat"]), str(bad)),
        ((paths, ["same"] * len(paths)), "only 1 class"),
        ((paths, labels[1:]), "17 labels for 18"),
        ((tmp_path,), "class_folders"),
        (([], []), "no images"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(*arguments)
    assert model.encoder_ is before
    with pytest.raises(ValueError, match="in_features=128"):
        small_classifier(encoder=lt.LASC(64)).fit(*train)
    monkeypatch.setattr(codes, "free_memory", lambda _: 0)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 0}))
    with pytest.raises(OSError, match="point TMPDIR at a larger disk"):
        model.fit(*train)


def test_the_library_is_silent_unless_asked(train, capfd):
    state = torch.get_rng_state()
    small_classifier().fit(*train)
    assert capfd.readouterr() == ("", "")
    assert torch.equal(state, torch.get_rng_state())


def test_importing_loads_no_backend():
    code = "import sys; from lasc_torch import *; print({'faiss', 'triton', 'kornia'} & sys.modules.keys())"
    assert python("-c", code).strip() == "set()"
