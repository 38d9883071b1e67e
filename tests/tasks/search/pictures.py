"""Pictures that differ as photos do, and an index small enough to fit many times."""

import os
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image, ImageDraw

import lasc_torch as lt
from lasc_torch.data.images import image as image_module


def leaves(seed, side=64):
    """Discs of all sizes and colours, one over another."""
    chance = np.random.default_rng(seed)
    picture = Image.new("RGB", (side, side), "grey")
    draw = ImageDraw.Draw(picture)
    for radius in np.geomspace(side / 4, side / 50, 250):
        draw.circle(tuple(chance.uniform(0, side, 2)), radius, tuple(chance.integers(0, 256, 3).tolist()))
    return picture


def write_leaves(folder, seeds, side=64):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{seed:03}.png" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        leaves(seed, side).save(path)
    return paths


def small_index(**more):
    return lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 4, 8), **more)


def assert_codes_are_those_of_the_files(index):
    np.testing.assert_allclose(index.codes_, index.transform(index.names_), atol=2e-3)


@contextmanager
def decoded(before_each=lambda count: None):
    """The names of the files that are decoded within the block."""
    names, decode = [], image_module.decode_file

    def noting(path, *arguments, **options):
        before_each(len(names))
        names.append(os.path.basename(path))
        return decode(path, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_module, "decode_file", noting)
        yield names
