"""Generated tiles, good and stained, and small features to find the stains with."""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn

import lasc_torch as lt


def tiles(count, seed=0, shape=(48, 48), period=8, channels=3):
    """Noisy stripes, `(count, H, W, channels)` in uint8."""
    rng = np.random.default_rng(seed)
    phases = rng.uniform(0, 2 * np.pi, (count, 1, 1, 1))
    waves = np.sin(2 * np.pi * np.arange(shape[1])[:, None] / period + phases)
    return (128 + 40 * waves + rng.normal(0, 6, (count, *shape, channels))).astype(np.uint8)


def stained(images, top=8, left=28):
    """Copies with a 10 x 10 patch of noise, and its mask."""
    mask = np.zeros(images.shape[1:3], bool)
    mask[top : top + 10, left : left + 10] = True
    noise = np.random.default_rng(1).integers(256, size=images.shape, dtype=np.uint8)
    return np.where(mask[:, :, None], noise, images), mask


def frames(images, count, seed=0, noise=1.0):
    """`count` frames of each image, which differ by a sensor's noise."""
    repeated = np.repeat(images, count, 0)
    noisy = repeated + np.random.default_rng(seed).normal(0, noise, repeated.shape)
    return noisy.round().clip(0, 255).astype(np.uint8)


def stray(seed=0):
    """A picture that is no tile."""
    return np.random.default_rng(seed).integers(256, size=(48, 48, 3), dtype=np.uint8)


def once_jpeg(levels, quality=75):
    """The levels as they come back from a JPEG file."""
    Image.fromarray(levels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


def small_features(sizes=(48,), **settings):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return lt.Backbone(nn.Conv2d(3, 16, 4, 4), sizes=sizes, **settings)
