"""The ops together, on each backend: the paper's formula, and a bad number that stays in its own bag."""

import pytest
import torch

from lasc_torch.backends.registry import BACKENDS, Job
from tests import reference
from tests.helpers import PYRAMID, close, fitted, random_bags

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=BACKENDS)
def backend(request, device):
    """A backend's name, and the device to run it on."""
    device = torch.device("cpu") if request.param == "cpu" else device
    reason = BACKENDS[request.param].obstacle(Job("search_centers", device))
    if reason:
        pytest.skip(reason)
    return request.param, device


@pytest.mark.parametrize("kind", ["lasc", "likelihood", "residual", "fisher", "vlad"])
def test_codes_and_a_bad_number(kind, backend):
    name, device = backend
    encoder = fitted(kind, 19, pyramid=PYRAMID).to(device).with_settings(backend=name)
    bags = random_bags([90, 0, 1, 5], 19).to(device)
    if kind in ("fisher", "vlad"):
        expected = encoder.with_settings(backend="torch").double()(bags)
    else:
        expected = reference.lasc_code(encoder, bags)
    bags.values[-1, 0] = torch.nan
    codes = encoder(bags)
    close(codes[:3], expected[:3], 1e-3 if kind == "fisher" else 1e-4)
    assert codes[3].isnan().all()
