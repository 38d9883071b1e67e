"""Might a frame have red and blue exchanged? A quick look, which spares most defects a second pass."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.data.images.image import in_dtype

N_TINTS = 33

_MOST_PIXELS_A_SIDE = 64
_LEAST_SHARE = 1e-3
# In nats a pixel. Where exchanging changes no count of tints, only the network can tell.
_DOUBT = 0.1


def tints(pixels: Tensor) -> NDArray[np.float32]:
    """The shares of an image's pixels by red less blue, in bins that are finest about grey."""
    steps = [-(-side // _MOST_PIXELS_A_SIDE) for side in pixels.shape[1:]]
    levels = in_dtype(pixels[:, :: steps[0], :: steps[1]], torch.float32).numpy(force=True)
    excess = (levels[0] - levels[-1]).clip(-1, 1).ravel()
    bins = N_TINTS // 2 + np.round(N_TINTS // 2 * np.sign(excess) * np.sqrt(np.abs(excess))).astype(int)
    return (np.bincount(bins, minlength=N_TINTS) / len(bins)).astype(np.float32)


def may_be_exchanged(pixels: Tensor, good_tints: NDArray[np.float32]) -> bool:
    """Whether the image has colour, and the good images' summed `tints` do not favour it as it is."""
    if len(pixels) == 1 or pixels[0].equal(pixels[2]):
        return False
    shares = tints(pixels)
    log_chances = np.log(good_tints / max(1, good_tints.sum()) + _LEAST_SHARE)
    return bool((shares[::-1] - shares) @ log_chances > -_DOUBT)
