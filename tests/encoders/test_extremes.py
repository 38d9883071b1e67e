import numpy as np
import pytest
import torch

import lasc_torch as lt
from lasc_torch.encoders.extremes import Extremes
from testbed.slides import Slides
from tests.helpers import close, python


def _fitted(slides, scattered=False):
    return Extremes(32, 12, 3).fit(np.concatenate(slides.rare(30, scattered)[0]))


def test_the_code_is_the_formula_in_float64():
    slides = Slides(0, 32, lengths=(400, 400))
    encoder, bag = _fitted(slides), slides.with_foreign(5, scattered=True).astype(float)
    parts = {name: value.double().numpy() for name, value in encoder.dictionary.state_dict().items()}
    entries = np.linalg.norm(bag[:, None] - parts["centers"], axis=2).argmin(1)
    offsets, bases = bag - parts["centers"][entries], parts["bases"][entries]
    outside = offsets - np.einsum("ndp,nep,ne->nd", bases, bases, offsets)
    distances = np.linalg.norm([offsets, outside], axis=2).T
    deviations = (distances - parts["medians"][entries]) / parts["spreads"][entries]
    beyond = (1 / (1 + np.exp(3 * (parts["levels"] - deviations[:, :, None])))).sum(0).ravel()
    rare = np.bincount(entries, minlength=12) * parts["is_rare"]
    close(encoder([torch.tensor(bag).float()])[0], np.r_[np.log1p(beyond) / 4, np.log1p(rare) / 2], 1e-3)


@pytest.mark.filterwarnings("ignore::lasc_torch.dictionary.kmeans.SmallClustersWarning")
@pytest.mark.parametrize("n_distinct", [1, 3])
def test_identical_points_give_finite_codes_that_still_show_a_stranger(n_distinct):
    points = torch.eye(n_distinct, 8).repeat(300, 1)
    codes = Extremes(8, 4, 2).fit(points)(
        [points[:9], torch.cat([points[:8], -torch.ones(1, 8)]), points[:0]]
    )
    assert codes.isfinite().all()
    assert codes[1, :10].min() > 0.1 > codes[0, :10].max()
    assert not codes[2].any()


@pytest.mark.slow
def test_saved_alone_it_opens_in_a_new_program(tmp_path):
    lt.save(Extremes(8, 2, 2).fit(torch.randn(300, 8)), tmp_path / "encoder")
    program = "import sys, lasc_torch as lt; print(lt.load(sys.argv[1]).out_features)"
    assert int(python("-c", program, tmp_path / "encoder")) == 12
