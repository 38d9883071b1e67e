import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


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
    from testbed import vlfeat

    if not vlfeat.is_installed():
        pytest.skip("VLFeat is not installed (libvlfeat-dev)")
    return vlfeat


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    """`train` and `test` folders of stripes, whose direction is the class."""
    from tests.helpers import write_stripes

    return write_stripes(tmp_path_factory.mktemp("stripes"), {"train": 6, "test": 3})
