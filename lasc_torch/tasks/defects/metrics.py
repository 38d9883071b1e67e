"""How well heat maps find the pixels of defects, in memory that does not grow with the images."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

MOST_FALSE_POSITIVE_RATE = 0.3
"""AUPRO looks no further along its curve than this, as in Bergmann et al. (2019)."""

# Read as integers, positive float32 numbers keep their order. Without their last 13 bits, they fall
# into 2^18 bins, each within 0.1% of its values, however large or small those are.
_DROPPED_BITS = 13
_N_BINS = 2 ** (31 - _DROPPED_BITS)


class PixelCurves:
    """Histograms of the heat of good and of defective pixels, from which the curves follow.

    Example:
        >>> curves = PixelCurves()
        >>> curves.add(np.array([[0.1, 0.9, 0.5, 0.2]]), np.array([[False, True, False, True]]))
        >>> curves.auroc()
        0.75
    """

    def __init__(self) -> None:
        self._good = np.zeros(_N_BINS)
        self._defective = np.zeros(_N_BINS)
        self._shares_of_regions = np.zeros(_N_BINS)

    def add(self, heat: NDArray[np.floating], mask: NDArray[np.bool_]) -> None:
        """Count one image.

        Args:
            heat: Its map, `(H, W)`, with no negative value.
            mask: Which of its pixels are defective, `(H, W)`.
        """
        bins = np.abs(heat, dtype=np.float32).view(np.int32) >> _DROPPED_BITS
        self._good += np.bincount(bins[~mask], minlength=_N_BINS)
        if not mask.any():
            return
        self._defective += np.bincount(bins[mask], minlength=_N_BINS)
        regions = ndimage.label(mask, structure=np.ones((3, 3)))[0][mask]
        region_areas = np.bincount(regions)[regions]
        self._shares_of_regions += np.bincount(bins[mask], 1 / region_areas, minlength=_N_BINS)

    def auroc(self) -> float:
        """The chance that a defective pixel is hotter than a good one; NaN unless there are both."""
        return self._area(self._defective, limit=1.0)

    def aupro(self) -> float:
        """The mean share found of each connected defect, averaged over false-positive rates up to 30%.

        Unlike the AUROC, it counts a small defect as much as a large one.
        """
        return self._area(self._shares_of_regions, MOST_FALSE_POSITIVE_RATE)

    def _area(self, positives: NDArray[np.float64], limit: float) -> float:
        if not (positives.any() and self._good.any()):
            return float("nan")
        false_rates = _share_above(self._good)
        true_rates = _share_above(positives)
        n_within = np.searchsorted(false_rates, limit)
        crossing = slice(n_within - 1, n_within + 1)
        x = np.append(false_rates[:n_within], limit)
        y = np.append(true_rates[:n_within], np.interp(limit, false_rates[crossing], true_rates[crossing]))
        return float(np.trapezoid(y, x) / limit)


def _share_above(histogram: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of the counts above a threshold that falls, bin by bin, from the top to the bottom."""
    return np.append(0, histogram[::-1].cumsum()) / histogram.sum()
