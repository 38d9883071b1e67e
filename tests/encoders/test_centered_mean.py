import numpy as np
import torch

from lasc_torch.encoders.centered_mean import CenteredMean
from tests.helpers import close

POINTS = torch.tensor(np.random.default_rng(0).normal(5, [9, 4, 2, 1, 1, 1, 1, 1], (2000, 8))).float()
BAGS = [POINTS[:7], POINTS[7:37]]
MEANS = np.stack([bag.double().mean(0) - POINTS.double().mean(0) for bag in BAGS])


def test_it_keeps_the_mean_s_length_and_gives_an_empty_bag_zeros():
    close(CenteredMean(8, scale=2).fit(POINTS)([*BAGS, POINTS[:0]]), np.r_[2 * MEANS, np.zeros((1, 8))], 1e-4)


def test_whitening_brings_the_strongest_directions_down_to_the_others():
    variances, axes = np.linalg.eigh(np.cov(POINTS.double().T, bias=True))
    factors = np.r_[np.ones(5), np.sqrt(variances[:5].mean() / variances[5:])]
    close(CenteredMean(8, whiten=True).fit(POINTS)(BAGS), MEANS @ axes * factors @ axes.T, 1e-3)
