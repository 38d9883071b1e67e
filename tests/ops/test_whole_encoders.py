"""The ops together, on each backend: the paper's formula, and a bad number that stays in its own bag."""

import pytest
import torch

import lasc_torch as lt
from lasc_torch.backends.registry import BACKENDS, Job
from tests import reference
from tests.helpers import PYRAMID, blobs, close, fitted, random_bags

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name == "triton")) for name in BACKENDS]
)
def backend(request, device):
    """A backend's name, and the device to run it on."""
    device = torch.device("cpu") if request.param == "cpu" else device
    reason = BACKENDS[request.param].obstacle(Job("search_centers", device))
    if reason:
        pytest.skip(reason)
    return request.param, device


@pytest.mark.parametrize("kind", ["lasc", "likelihood", "residual", "mixture", "fisher", "vlad"])
def test_codes_and_a_bad_number(kind, backend):
    name, device = backend
    encoder = fitted(kind, 19, pyramid=PYRAMID).to(device).with_settings(backend=name)
    bags = random_bags([90, 0, 1, 5], 19).to(device)
    if kind in ("mixture", "fisher", "vlad"):
        expected = encoder.with_settings(backend="torch").double()(bags)
    else:
        expected = reference.lasc_code(encoder, bags)
    bags.values[-1, 0] = torch.nan
    codes = encoder(bags)
    close(codes[:3], expected[:3], 1e-3 if kind == "fisher" else 1e-4)
    assert codes[3].isnan().all()


def test_the_mixture_s_gradients(backend):
    name, device = backend
    encoder = fitted("mixture", 19, pyramid=((2, 1),), trainable=True).to(device)
    bags = random_bags([70, 9], 19).to(device)

    def gradients(encoder):
        values = bags.values.to(encoder.dtype).clone().requires_grad_()
        codes = encoder(lt.Bags(values, bags.offsets, bags.xy))
        return torch.autograd.grad(codes[:, ::3].sum(), [values, *encoder.parameters()])

    expected = gradients(encoder.with_settings(backend="torch").double())
    for found, exact in zip(gradients(encoder.with_settings(backend=name)), expected, strict=True):
        largest = exact.abs().max()
        close(found / largest, exact / largest, 1e-2)


def test_the_likelihood_s_own_shortlist(backend):
    name, device = backend
    encoder = lt.LASC(9, 40, 4, proximity="likelihood", shortlist="auto").fit(blobs(3000, 9)).to(device)
    y = blobs(100, 9, 4).to(device)
    expected = encoder.with_settings(backend="torch").double().search(y.double())
    close(encoder.with_settings(backend=name).search(y).scores, expected.scores)
