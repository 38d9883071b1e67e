import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from lasc_torch.svm import ridge_proxy
from lasc_torch.svm.problems import pose_problems


@pytest.mark.parametrize("grouped", [False, True])
def test_the_closed_form_is_that_of_refitting(grouped, monkeypatch):
    monkeypatch.setattr(ridge_proxy, "_RIDGES", (0.3,))
    rng = np.random.default_rng(0)
    signs = np.array([-1, 1] * 12)
    codes = (rng.normal(size=(24, 10)) + 0.5 * signs[:, None]) / 3
    groups = rng.integers(6, size=24) if grouped else np.arange(24)
    peer = Ridge(0.3, fit_intercept=False)
    scores = cross_val_predict(peer, np.c_[codes, np.ones(24)], signs, groups=groups, cv=LeaveOneGroupOut())
    problems = pose_problems(signs, None, None, torch.device("cpu"))
    ours = ridge_proxy.held_out_loss(torch.tensor(codes), problems, torch.tensor(groups) if grouped else None)
    assert ours == pytest.approx(np.square((1 - signs * scores).clip(0)).mean())
