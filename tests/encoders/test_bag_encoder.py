import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import lasc_torch as lt
from tests.helpers import ENCODERS, blobs, close, fitted, random_bags

LABELS = np.arange(12) % 2
BAGS = [(blobs(200 + i, 8, seed=i) + 0.7 * label).numpy() for i, label in enumerate(LABELS)]


@pytest.mark.parametrize("name", ENCODERS)
def test_any_encoder_in_a_grid_search(name):
    encoder = ENCODERS[name](8)
    size = f"bagencoder__encoder__{list(encoder.settings())[1]}"
    pipeline = make_pipeline(lt.BagEncoder(encoder), lt.LinearSVM(10))
    search = GridSearchCV(pipeline, {size: [4, 6]}, cv=2, error_score="raise").fit(BAGS, LABELS)
    assert search.best_score_ > 0.8
    assert search.best_estimator_[0].encoder_.size == search.best_params_[size]
    assert not encoder.is_fitted


def test_a_dictionary_is_kept_only_when_asked(tmp_path):
    encoder = fitted("vlad")
    keeping = clone(lt.BagEncoder(encoder, keep_dictionary=True)).set_params(encoder__power=0.5).fit(BAGS)
    lt.save(keeping, tmp_path / "model.safetensors")
    for model in (keeping, lt.load(tmp_path / "model.safetensors").fit(BAGS)):
        close(model.transform(BAGS), fitted("vlad", power=0.5)(BAGS))
    assert not torch.equal(
        lt.BagEncoder(encoder).fit(BAGS).encoder_.dictionary.centers.cpu(), encoder.dictionary.centers
    )
    with pytest.raises(ValueError, match="keep_dictionary"):
        keeping.set_params(encoder__n_clusters=3).fit(BAGS)


def test_cross_validation_sees_the_weights():
    """The two classes have the same descriptors, and differ only in which half has any weight."""
    values = torch.cat([blobs(50, 8), blobs(50, 8) + 1])
    weights = [((torch.arange(100) < 50) == bool(label)).float() for label in LABELS]
    bags = lt.Bags.from_list([values] * 12, weights=weights)
    pipeline = make_pipeline(lt.BagEncoder(lt.VLAD(8, 1)), lt.LinearSVM(10))
    assert cross_val_score(pipeline, bags, LABELS, cv=2, error_score="raise").tolist() == [1, 1]


def test_arrays_give_arrays_and_tensors_give_tensors():
    bags = random_bags([20, 20], 8)
    model = lt.BagEncoder(fitted("lasc"), keep_dictionary=True, device="cpu").fit(bags)
    tokens = bags.values.view(2, 20, 8)
    nested = torch.nested.nested_tensor(list(tokens), layout=torch.jagged)
    for kind, forms in (
        (torch.Tensor, (bags, [bags], [bags[:1], bags[1:]], tokens, list(tokens), nested)),
        (np.ndarray, (tokens.numpy(), list(tokens.numpy()))),
    ):
        for form in forms:
            assert type(model.transform(form)) is kind
            close(model.transform(form), fitted("lasc")(bags))


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="bag 2 is None"):
        lt.BagEncoder(lt.VLAD(8, 2)).fit([*BAGS[:2], None])
    with pytest.raises(ValueError, match=r"n_words.*n_clusters"):
        lt.BagEncoder(lt.VLAD(8, 2)).set_params(encoder__n_words=3)
    with pytest.raises(ValueError, match="no parameter 'encodr'"):
        lt.BagEncoder(lt.VLAD(8, 2)).set_params(encodr__n_clusters=3)
