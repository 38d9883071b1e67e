"""These run on CUDA where there is one, and otherwise in Triton's interpreter."""

import importlib.util

import numpy as np
import pytest

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["*"]


@pytest.fixture(autouse=True)
def _without_warnings_of_the_interpreter():
    with np.errstate(all="ignore"):
        yield
