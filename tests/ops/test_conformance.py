"""Every entry of every backend against float64. Triton runs on CUDA if there is a GPU, else interpreted."""

import importlib.util
from contextlib import nullcontext

import pytest
import torch

from lasc_torch.backends.registry import BACKENDS
from testbed import builds
from tests.ops import conformance, problems
from tests.ops.problems import Problem, Sizes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [
    Sizes(0, 5, 3, 2, 1),
    Sizes(1, 19, 7, 5, 3),
    Sizes(70, 45, 11, 18, 5),
    Sizes(140, 16, 2, 16, 2),
    Sizes(20, 150, 4, 70, 1),
    Sizes(9, 20, 70, 1, 4),
]
IMAGE_CASES = [
    ([(1, 33, 41), (1, 33, 41)], torch.float32, (4, 6), 4),
    ([(3, 30, 50), (1, 5, 40), (1, 21, 19)], torch.uint8, (3,), 5),
    ([(3, 20, 24)], torch.float32, (1, 40), 7),
    ([(1, 8, 8)], torch.uint8, (4,), 4),
]


def _entries(ops):
    """Each registered entry for one of `ops`; a CPU kernel once for each build."""
    for name, backend in BACKENDS.items():
        if name == "triton" and not importlib.util.find_spec("triton"):
            continue
        for op in sorted(backend.entries.keys() & ops):
            for build in builds.BUILDS if name == "cpu" else [None]:
                marks = [pytest.mark.slow] if name == "triton" else []
                yield pytest.param(op, name, build, marks=marks, id="-".join(filter(None, (op, name, build))))


def _running(build):
    return builds.running(build) if build else nullcontext()


def test_every_registered_op_has_a_check():
    registered = {op for backend in BACKENDS.values() for op in backend.entries}
    assert registered == conformance.OF_DESCRIPTORS.keys() | conformance.OF_IMAGES.keys()


@pytest.mark.parametrize(("op", "backend", "build"), list(_entries(conformance.OF_DESCRIPTORS.keys())))
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_ops_on_descriptors(op, backend, build, sizes, device):
    with _running(build):
        conformance.OF_DESCRIPTORS[op](Problem(sizes, "cpu" if build else device), backend)


@pytest.mark.parametrize(("op", "backend", "build"), list(_entries(conformance.OF_IMAGES.keys())))
@pytest.mark.parametrize(("shapes", "dtype", "bin_sizes", "stride"), IMAGE_CASES)
def test_ops_on_images(op, backend, build, shapes, dtype, bin_sizes, stride, device):
    images = problems.images(shapes, dtype)
    with _running(build):
        conformance.OF_IMAGES[op](images, bin_sizes, stride, backend, "cpu" if build else device)
