import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def data():
    if "LASC_DATA" not in os.environ:
        pytest.skip("set LASC_DATA to the folder of real data")
    return Path(os.environ["LASC_DATA"])


@pytest.fixture(scope="session")
def vl():
    from benchmarks import vlfeat

    if not vlfeat.is_installed():
        pytest.skip("VLFeat is not installed (libvlfeat-dev)")
    return vlfeat


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    """`train` and `test` folders of stripes, whose direction is the class.

    They are faint, so that the classes share clusters: residuals about a class's own centres sum to zero.
    """
    root, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    for part, count in (("train", 6), ("test", 3)):
        for name, (down, across) in {"flat": (1, 0), "slanted": (0.7, 0.7), "upright": (0, 1)}.items():
            (folder := root / part / name).mkdir(parents=True)
            for i in range(count):
                y, x = np.mgrid[: 56 + 4 * (i % 2), :64]
                wave = np.sin((down * y + across * x) * 0.6 + rng.uniform(0, 6))
                pixels = 128 + 22 * wave + rng.normal(0, 40, wave.shape)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.png")
    return root
