"""What all estimators have in common."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import lasc_torch as lt
from tests.helpers import close

ESTIMATORS = [
    lt.LinearSVM(),
    lt.LinearSVM(loss="hinge"),
    lt.VarianceThreshold(),
    lt.GeneticSelector(4, 2),
    lt.PCA(),
    lt.PCA(2, whiten=True),
    lt.LDA(),
    lt.TSNE(max_iter=30),
    lt.MDS(max_iter=20),
    lt.MDS(method="classical"),
]


@parametrize_with_checks([*ESTIMATORS, lt.MDS(metric="precomputed")])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
@pytest.mark.parametrize("as_tensor", [False, True])
def test_input_kind_is_kept_and_files_give_the_same_bits(estimator, as_tensor, device, tmp_path):
    x, y = load_digits(return_X_y=True)
    x = torch.tensor(x[:150] / 16, dtype=torch.float32, device=device) if as_tensor else x[:150] / 16
    fitted = clone(estimator).fit(x[:100], y[:100].astype(str))
    lt.save(fitted, tmp_path / "model.safetensors")
    models = (
        fitted,
        lt.load(tmp_path / "model.safetensors"),
        clone(estimator).fit(x[:100], y[:100].astype(str)),
    )
    first, *others = ((getattr(m, "transform", None) or m.decision_function)(x[100:]) for m in models)
    assert type(first) is type(x)
    assert first.device == x.device
    assert all((other == first).all() for other in others)
    if hasattr(fitted, "to_module"):
        close(fitted.to_module().to(device)(torch.as_tensor(x[100:]).float().to(device)), first, 1e-3)


@pytest.mark.parametrize(
    ("estimator", "changes"),
    [
        (lt.LinearSVM((0.1, 1)), {"C": 1.0}),
        (lt.MDS(max_iter=3), {"method": "classical"}),
        *((estimator, {}) for estimator in ESTIMATORS),
    ],
    ids=str,
)
def test_a_refit_keeps_nothing_and_a_failed_one_loses_nothing(estimator, changes):
    x, y = load_digits(return_X_y=True, as_frame=True)
    refitted = clone(estimator).fit(x[:40], y[:40])
    before = dict(vars(refitted))
    with pytest.raises(ValueError, match="NaN"):
        refitted.fit(x.to_numpy()[:40, :30] * np.nan, y[:40])
    assert vars(refitted).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(refitted).items())
    refitted.set_params(**changes).fit(x.to_numpy()[:40], y[:40])
    assert vars(refitted).keys() == vars(clone(refitted).fit(x.to_numpy()[:40], y[:40])).keys()


def test_weights_go_to_another_device_once_and_are_never_stale():
    svm = lt.LinearSVM().fit(np.eye(2), [0, 1])
    elsewhere = torch.zeros(1, dtype=torch.float64, device="meta")
    first = svm._learnt("coef_", elsewhere)
    assert svm._learnt("coef_", elsewhere) is first
    with pytest.raises(ValueError, match="read-only"):
        svm.coef_[0] = 0
    svm.coef_ = torch.zeros(1, 2, dtype=torch.float64)
    second = svm._learnt("coef_", elsewhere)
    svm.coef_ += 1
    assert first is not second is not svm._learnt("coef_", elsewhere)
