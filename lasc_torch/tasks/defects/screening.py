"""Which good images count toward a threshold: frames of one part count once, and a stray not at all."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.tasks.defects.colours import tints

_SIDE = 128
_HIGHEST_FREQUENCY = 48
# The likeness that one picture keeps on any machine.
_SAME = 0.995
# Near copies are this much more like an image than other parts are.
_MARGIN = 0.4
# A few images may all be of one part, and then show nothing of how alike two parts are.
_MOST_USUAL_AMONG_FEW = 0.4
# More alike images than both of these are no frames of one part: they are how the product looks.
_MOST_FRAMES = 8
_MOST_FRAMES_SHARE = 1 / 3
_ROWS_AT_ONCE = 512

PEAK, MEAN = 0, 1
"""The columns of `heat`: an image's score, and its mean distance from the dictionary."""

_STRAY_FACTORS = np.array([2.5, 2.0])
# Among few images the heat varies more by chance: the factors grow by this over their number squared.
_ALLOWANCE_FOR_FEW = 12


def fingerprint(pixels: Tensor) -> NDArray[np.uint8]:
    """A bit for each frequency of a `(1|3, H, W)` image: is it stronger than its neighbours?

    That speckle comes from a part's own grain. A shift, another exposure, noise or JPEG changes little of it.

    Returns:
        The packed bits, `(576,)`.
    """
    grey = pixels.cpu().float().mean(0)
    size = [min(side, _SIDE) for side in grey.shape]
    small = F.interpolate(grey[None, None], size, mode="bilinear", antialias=True)[0, 0].numpy(force=True)
    window = np.sqrt(np.outer(np.hanning(size[0]), np.hanning(size[1])))
    spectrum = np.fft.rfft2((small - small.mean()) * window, (_SIDE, _SIDE))
    band = np.abs(spectrum[np.arange(-_HIGHEST_FREQUENCY, _HIGHEST_FREQUENCY), :_HIGHEST_FREQUENCY])
    strength = np.log(band + 1e-9)
    # A small image has fewer frequencies, each of which is then several bits wide.
    neighbours = [2 * round(_SIDE / side) + 1 for side in size]
    return np.packbits(strength > ndimage.uniform_filter(strength, neighbours))


def marks_of(source: ImageSource) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Each image's `fingerprint`, and the sum of their `tints`."""

    def marks(place: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        pixels = source.pictures.load(place)
        return fingerprint(pixels), tints(pixels)

    fingerprints, shares = zip(*map_in_threads(marks, source.places), strict=True)
    return np.stack(fingerprints), np.sum(shares, 0)


def alike(fingerprints: NDArray[np.uint8], only_copies: bool) -> NDArray[np.bool_]:
    """Which pairs of images show the same part or, with `only_copies`, are the same picture, `(N, N)`."""
    signs = 2 * np.unpackbits(fingerprints, axis=1).astype(np.float32) - 1
    n_images, n_bits = signs.shape
    most_frames = max(_MOST_FRAMES, int(_MOST_FRAMES_SHARE * n_images))
    is_near = np.empty((n_images, n_images), bool)
    for start in range(0, n_images, _ROWS_AT_ONCE):
        likeness = signs[start : start + _ROWS_AT_ONCE] @ signs.T / n_bits
        if n_images > most_frames:
            usual = np.sort(likeness)[:, -most_frames - 1, None]
        else:
            usual = likeness.min(1, keepdims=True).clip(0, _MOST_USUAL_AMONG_FEW)
        limit = _SAME if only_copies else np.minimum(usual + _MARGIN, _SAME)
        is_near[start : start + _ROWS_AT_ONCE] = likeness >= limit
    return is_near & is_near.T


def first_frames(is_near: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each image the row of the one that stands for its part. No two of those are near each other.

    Example:
        >>> drifting = abs(np.arange(5) - np.arange(5)[:, None]) <= 1
        >>> first_frames(drifting)
        array([0, 0, 2, 2, 4])
    """
    firsts = np.full(len(is_near), -1)
    for row in range(len(is_near)):
        if firsts[row] < 0:
            firsts[is_near[row] & (firsts < 0)] = row
    return firsts


def stand_out(heat: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which images, `(N, 2)`, are far hotter than four in five, in a place or all over."""
    if not len(heat):
        return np.zeros(0, bool)
    factors = _STRAY_FACTORS * (1 + _ALLOWANCE_FOR_FEW / len(heat) ** 2)
    return (heat > factors * np.quantile(heat, 0.8, axis=0, method="lower")).any(1)


def stand_out_all_over(heat: NDArray[np.float32], threshold: float) -> NDArray[np.bool_]:
    """Those of them whose average place is a defect, which a good part of a more varied product's is not.

    If `threshold` is NaN, the hottest place of the other images stands in for it.
    """
    is_odd = stand_out(heat)
    limit = heat[~is_odd, PEAK].max(initial=0) if np.isnan(threshold) else threshold
    return is_odd & (heat[:, MEAN] > limit)
