import pickle

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV

import lasc_torch as lt
from lasc_torch.data.faults import InputsError
from lasc_torch.pipeline import codes
from tests.helpers import close, forbid, python, small_classifier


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


BLACK, TINY = np.zeros((50, 50), np.uint8), np.eye(8, dtype=np.uint8) * 255


def test_blank_and_tiny_images_get_a_code_and_no_label(model, train):
    blank, tiny = model.transform([BLACK, TINY])
    assert np.isfinite(blank).all()
    assert not tiny.any()
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.raises(InputsError) as caught:
            method([BLACK, train[0][0], TINY])
        assert list(caught.value.faults) == [0, 2]
    with pytest.raises(InputsError):
        model.attributions(BLACK)
    assert model.score([train[0][0], *[BLACK] * 3], [train[1][0], *model.classes_]) == 0.25


def test_blank_images_get_a_label_only_if_they_were_a_class(train):
    paths, labels = train
    model = small_classifier().fit([*paths, *[BLACK] * 6], [*labels, *["lens cap"] * 6])
    assert model.predict([BLACK]).tolist() == ["lens cap"]
    with pytest.warns(UserWarning, match=f"image {len(paths)} "):
        model.fit([*paths, BLACK], [*labels, "flat"])
    with pytest.raises(InputsError):
        model.predict([BLACK])


def _clear_stripes(seed):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:64, :64]
    waves = [np.sin(0.6 * along + rng.uniform(0, 6)) for along in [y, 0.7 * (x + y), x] * 6]
    return [(128 + 100 * wave + rng.normal(0, 3, wave.shape)).astype(np.uint8) for wave in waves], [
        0,
        1,
        2,
    ] * 6


@pytest.mark.parametrize(
    "encoder",
    [pytest.param(None, marks=pytest.mark.slow), lt.VLAD(128, 16), lt.FisherVector(128, 16)],
    ids=str,
)
@pytest.mark.filterwarnings("error")
def test_classes_that_share_no_descriptors_are_told_apart(encoder):
    assert lt.ImageClassifier(encoder=encoder).fit(*_clear_stripes(0)).score(*_clear_stripes(1)) == 1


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
    forbid(lt.DenseSIFT, monkeypatch)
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
    with pytest.raises(OSError, match="TMPDIR"):
        model.fit(*train)


def test_the_library_is_silent_unless_asked(train, capfd):
    state = torch.get_rng_state()
    small_classifier().fit(*train)
    assert capfd.readouterr() == ("", "")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_importing_loads_no_backend():
    code = "import sys; from lasc_torch import *; print({'faiss', 'triton', 'kornia'} & sys.modules.keys())"
    assert python("-c", code).strip() == "set()"


def test_the_default_stages_have_nested_parameters(train):
    model = lt.ImageClassifier().set_params(
        encoder__n_subspaces=4, encoder__subspace_dim=2, features__bin_sizes=(4,), classifier__C=3.0
    )
    fitted = clone(model).fit(*train)
    assert (fitted.encoder_.n_subspaces, fitted.features_.bin_sizes, fitted.classifier_.C_) == (4, (4,), 3)
    assert fitted.encoder_.out_features == 8 * 4 * 2 * 2, "the default's eight cells stay"


def test_a_grid_search_reaches_the_encoder(train):
    search = GridSearchCV(small_classifier(), {"encoder__subspace_dim": [2, 3]}, cv=2, error_score="raise")
    assert (
        search.fit(*train).best_estimator_.encoder_.subspace_dim
        == search.best_params_["encoder__subspace_dim"]
    )


def test_a_scikit_learn_reducer_works_but_gives_no_attributions(model, train):
    reduced = small_classifier(reducer=PCA(2, svd_solver="full")).fit(*train)
    close(reduced.transform(train[0]), PCA(2, svd_solver="full").fit_transform(model.transform(train[0])))
    assert reduced.score(*train) == 1
    assert pickle.loads(pickle.dumps(reduced)).score(*train) == 1
    with pytest.raises(TypeError, match="no gradient passes"):
        reduced.attributions(train[0][0])


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"reducer": TSNE()}, {}, "needs fit and transform"),
        ({"max_samples": 2}, {}, "max_samples"),
        ({"max_size": 0}, {}, "max_size"),
        ({}, {"sample_weight": [1, 2]}, "sample_weight"),
        ({}, {"groups": ["a", "b"]}, "groups"),
    ],
)
def test_bad_arguments_are_refused_before_any_descriptor(train, settings, arguments, message, monkeypatch):
    forbid(lt.DenseSIFT, monkeypatch)
    with pytest.raises((ValueError, TypeError), match=message):
        small_classifier(**settings).fit(*train, **arguments)


def test_probabilities_agree_with_the_labels_and_are_saved(model, stripes, tmp_path):
    paths, _ = lt.class_folders(stripes / "test")
    probabilities = model.predict_proba(paths)
    close(probabilities.sum(1), np.ones(9))
    assert (model.classes_[probabilities.argmax(1)] == model.predict(paths)).all()
    lt.save(model, tmp_path / "model")
    close(lt.load(tmp_path / "model").predict_proba(paths), probabilities)


def test_labels_of_another_type_are_not_scored_as_wrong(model, train):
    with pytest.raises(ValueError, match=r"fitted on text.*numbers"):
        model.score(train[0], [0, 1, 2] * 6)


def test_sets_of_labels(train):
    paths, names = train
    label_sets = [{"flat", "upright"} if name == "slanted" else {name} for name in names]
    model = small_classifier(reducer=lt.PCA(4)).fit(paths, label_sets)
    assert model.classes_.tolist() == ["flat", "upright"]
    assert model.predict(paths[::6]).tolist() == [[1, 0], [1, 1], [0, 1]]
    assert model.score(paths, label_sets) == 1


def test_the_module_gives_the_scores(model, train, device):
    pixels = torch.stack([lt.load_image(path) for path in train[0][::2]]).to(device)
    close(model.to_module()(pixels), model.decision_function(train[0][::2]), 1e-3)


def test_a_range_and_bands_are_applied_and_saved(model, train, tmp_path):
    """Twelve-bit copies, hidden in the second of five bands, give the eight-bit model."""
    paths = [tmp_path / f"{i}.tif" for i in range(len(train[0]))]
    for original, path in zip(train[0], paths, strict=True):
        levels = 16 * np.asarray(Image.open(original), np.uint16)
        bands = np.stack([levels if band == 1 else np.zeros_like(levels) for band in range(5)])
        tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="separate")
    lt.save(small_classifier(value_range=(0, 16 * 255), bands=(1,)).fit(paths, train[1]), tmp_path / "model")
    close(lt.load(tmp_path / "model").decision_function(paths), model.decision_function(train[0]), 1e-2)


def test_the_map_of_a_class_lies_on_its_half_of_the_image(train):
    paths, labels = train
    model = small_classifier(encoder=lt.LASC(128, 4, 4), max_size=100).fit(paths, labels)
    flat, upright = (lt.load_image(paths[row]) for row in (0, 12))
    maps = model.attributions(torch.cat([flat, upright], 2).numpy())
    assert maps.shape == (3, 56, 128), "the image's own size, and not that at max_size"
    left = maps[:, :, :64].sum((1, 2))
    right = maps[:, :, 64:].sum((1, 2))
    assert left[0] > 0 > right[0]
    assert left[2] < 0 < right[2]
    close(model.attributions(flat, classes=["upright", "flat"]), model.attributions(flat)[[2, 0]], 1e-7)
    with pytest.raises(ValueError, match="got 'round'"):
        model.attributions(flat, classes=["round"])
