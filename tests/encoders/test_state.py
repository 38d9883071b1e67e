"""Settings and dictionaries stay in step, however a setting is changed."""

import pytest
import torch

import lasc_torch as lt
from tests.helpers import ENCODERS, PYRAMID, blobs, close, fitted, random_bags

BAGS = random_bags([60, 9], 8)
OTHER_VALUES = {
    "count_share": 0.5,
    "pyramid": PYRAMID,
    "power": 0.7,
    "block_norm": 0.5,
    "trainable": True,
    "backend": "torch",
    "precision": "tf32",
    "pooling": "max",
    "k": 2,
    "proximity": "residual",
    "weighting": "ridge",
    "whiten": False,
    "orders": (2,),
    "sigma": 3.0,
    "beta": 0.3,
    "lam": 0.2,
    "shortlist": 4,
    "ridge": 0.1,
    "mass_weight": 0.5,
    "unit_blocks": True,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
def test_what_is_declared_to_come_after_fitting_does(name, tmp_path):
    """Each such setting gives, on the old dictionary, the codes of a new fit."""
    original = fitted(name)
    fitting = original.fitting_settings().keys() - {"k"}
    for setting in original.settings().keys() - fitting:
        change = {setting: OTHER_VALUES[setting]}
        refitted = type(original)(**original.settings() | change).fit(blobs(600, 8), kmeans="torch")
        assigned = original.with_settings()
        setattr(assigned, setting, OTHER_VALUES[setting])
        lt.save(assigned, tmp_path / "model.safetensors")
        for encoder in (original.with_settings(**change), assigned, lt.load(tmp_path / "model.safetensors")):
            assert encoder.settings() == refitted.settings()
            assert encoder.out_features == refitted.out_features
            assert len(list(encoder.parameters())) == len(list(refitted.parameters()))
            close(encoder(BAGS), refitted(BAGS), 1e-3)
        if setting not in original.pooling_settings():
            assert torch.equal(assigned.pool(BAGS), original.pool(BAGS))


def test_assigning_to_a_blank_encoder_is_like_building_it_so():
    encoder = lt.LASC(4, 9, 2)
    encoder.in_features = 8
    encoder.n_subspaces = 5
    encoder.subspace_dim = 3
    assert torch.equal(encoder.fit(blobs(600, 8), kmeans="torch")(BAGS), fitted("lasc")(BAGS))


def test_a_setting_of_fitting_waits_for_the_next_fit():
    encoder = fitted("lasc")
    encoder.shrinkage = 500
    assert torch.equal(encoder(BAGS), fitted("lasc")(BAGS))
    assert torch.equal(encoder.fit(blobs(600, 8), kmeans="torch")(BAGS), fitted("lasc", shrinkage=500)(BAGS))
    assert not fitted("lasc").with_settings(shrinkage=500).is_fitted


def test_an_optimiser_keeps_its_parameters():
    encoder = fitted("lasc", trainable=True)
    before = list(encoder.parameters())
    encoder.pyramid = PYRAMID
    assert all(old is new for old, new in zip(before, encoder.parameters(), strict=True))


@pytest.mark.parametrize(
    ("name", "setting", "value", "message"),
    [
        ("lasc", "power", 7, "power must be a number from 0 to 1"),
        ("lasc", "k", 6, "more than n_subspaces"),
        ("lasc", "subspace_dim", 2, "needs another dictionary"),
        ("lasc", "pooling", "max", "has no setting 'pooling'"),
        ("vlad", "assignment", "soft", "needs another dictionary"),
        ("vlad", "n_clusters", 3, "needs another dictionary"),
        ("vlad", "size", 3, "has no setting 'size'"),
        ("llc", "block_norm", 1.0, "has no setting 'block_norm'"),
    ],
)
def test_a_refused_assignment_changes_nothing(name, setting, value, message):
    encoder = fitted(name)
    with pytest.raises((ValueError, AttributeError), match=message):
        setattr(encoder, setting, value)
    assert encoder.settings() == fitted(name).settings()
    assert torch.equal(encoder(BAGS), fitted(name)(BAGS))


def test_a_width_that_was_given_cannot_become_automatic_without_a_fit():
    encoder = fitted("lasc", sigma=2.0)
    assert not encoder.with_settings(sigma="auto").is_fitted
    with pytest.raises(ValueError, match="needs another dictionary"):
        encoder.sigma = "auto"


def test_narrow_subspaces_share_the_fit_of_wide_ones():
    narrow = lt.LASC(8, 5, 2, sigma=2.0)
    family = [lt.LASC(8, 5, 4, proximity="likelihood"), lt.LASC(8, 5, 3), lt.VLAD(8, 5)]
    strangers = [lt.LASC(8, 5, 6, proximity="residual"), lt.LASC(8, 5, 6, refine=1), lt.LASC(8, 4, 6)]
    settings = narrow.fitting_settings(family + strangers)
    assert settings["subspace_dim"] == 4
    wide = lt.LASC(**settings).fit(blobs(600, 8))
    close(narrow.with_dictionary(wide)(BAGS), narrow.fit(blobs(600, 8))(BAGS))
    for unsuited in (*strangers, lt.LASC(8, 5, 2, proximity="residual"), lt.VLAD(8, 5)):
        with pytest.raises(ValueError, match="dictionary"):
            unsuited.with_dictionary(wide)
