import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from lasc_torch.tasks.defects.metrics import PixelCurves

# The first image's small defect is two blocks that touch at a corner.
REGIONS = np.zeros((3, 20, 30), int)
REGIONS[0, 2:12, 2:14] = 1
REGIONS[0, 15:17, 20:22] = REGIONS[0, 17:19, 22:24] = 2
REGIONS[1, 5:8, 5:8] = 3


def _heat(scale=1.0):
    noise = np.random.default_rng(0).gamma(4, size=REGIONS.shape)
    return scale * (noise + np.array([0, 4, 1, 2])[REGIONS])


def _curves(heat):
    curves = PixelCurves()
    for image, regions in zip(heat, REGIONS, strict=True):
        curves.add(image, regions > 0)
    return curves


@pytest.mark.parametrize("heat", [_heat(), _heat(1e-9), _heat(1e9), _heat(0.3).round()])
def test_pixel_auroc_is_scikit_learn_s(heat):
    assert _curves(heat).auroc() == pytest.approx(roc_auc_score(REGIONS.ravel() > 0, heat.ravel()), abs=1e-4)


def test_aupro_is_the_mean_overlap_up_to_three_false_alarms_in_ten():
    heat = _heat()
    good = np.sort(heat[REGIONS == 0])[::-1]
    levels = good[: round(0.3 * len(good))]
    overlaps = [(heat[region == REGIONS][:, None] > levels).mean() for region in (1, 2, 3)]
    assert _curves(heat).aupro() == pytest.approx(np.mean(overlaps), abs=1e-3)


def test_the_extremes():
    assert (_curves(REGIONS * 1.0).auroc(), _curves(REGIONS * 1.0).aupro()) == pytest.approx((1, 1))
    assert _curves(np.ones(REGIONS.shape)).aupro() == pytest.approx(0.15)
    assert math.isnan(PixelCurves().auroc())
