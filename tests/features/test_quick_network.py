"""`Backbone(precision="bfloat16")`. Each test runs with the instructions, and without."""

import copy
import os

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import lasc_torch as lt
from lasc_torch.features import quick_network
from tests.helpers import TinyTransformer, close, python, smooth_images

IMAGES = smooth_images(3, 32)


@pytest.fixture(params=[False, True], ids=["without the instructions", "with them"])
def tolerance(request, monkeypatch):
    monkeypatch.setattr(quick_network, "has_bfloat16", lambda device: request.param)
    return 2e-2 if request.param else 1e-5


def _norm(width):
    norm = nn.BatchNorm2d(width)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def _convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), _norm(8), nn.ReLU(), nn.Conv2d(8, 6, 3), _norm(6))


class Misleading(nn.Module):
    """The norm is defined after the convolution, and applied to something else."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 3, 1)
        self.norm = _norm(3)

    def forward(self, images):
        return self.convolution(images) + self.norm(images)


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **kwargs or {})


def _pair(network, layer=None):
    return [lt.Backbone(network, layer, (32,), precision=each) for each in ("float32", "bfloat16")]


def _error(exact, quick):
    expected, found = exact(IMAGES).values, quick(IMAGES).values
    assert found.dtype == torch.float32
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("network", "layer"),
    [(_convolutions, "4"), (_convolutions, ("0", "4")), (Misleading, ""), (TinyTransformer, "late")],
)
def test_the_descriptors_are_float32_s_within_the_rounding(tolerance, network, layer):
    exact, quick = _pair(network(), layer)
    assert tolerance / 1000 * (tolerance > 1e-4) <= _error(exact, quick) < tolerance
    assert all(tensor.dtype != torch.bfloat16 for tensor in quick.state_dict().values())


def test_norms_are_folded_and_later_layers_are_not_run(tolerance):
    _, quick = _pair(_convolutions(), "2")
    quick(IMAGES)
    with Calls() as calls:
        quick(IMAGES)
    assert (calls.names.count("conv2d"), calls.names.count("batch_norm")) == (1, 0)


def _assign(network):
    network[0].weight.data = -network[0].weight.data


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.load_state_dict(_convolutions().state_dict()),
        lambda network: network[1].running_mean.add_(1),
        lambda network: network.__setitem__(3, nn.Conv2d(8, 6, 3)),
        lambda network: network[2].register_forward_hook(lambda _, __, output: 2 * output),
        _assign,
    ],
)
def test_a_change_to_the_network_shows_at_once(tolerance, change):
    network = _convolutions()
    exact, quick = _pair(network)
    before = quick(IMAGES).values
    change(network)
    assert (quick(IMAGES).values - before).norm() > 0.05 * before.norm()
    assert _error(exact, quick) < tolerance


def test_inference_mode_and_autocast_leave_nothing_behind(tolerance):
    exact, quick = _pair(_convolutions())
    with torch.inference_mode(), torch.autocast("cpu"):
        quick(IMAGES)
    assert _error(exact, quick) < tolerance
    with torch.inference_mode():
        assert _error(exact, copy.deepcopy(quick)) < tolerance


def test_a_float64_network_stays_one(tolerance):
    exact, quick = _pair(_convolutions().double())
    close(quick(IMAGES).values, exact(IMAGES).values, 0)


def test_another_precision_is_refused():
    with pytest.raises(ValueError, match="precision"):
        lt.Backbone(_convolutions(), precision="int8")


@pytest.mark.slow
def test_bfloat16_is_not_taken_where_it_would_be_emulated():
    code = "import torch, lasc_torch.backends.devices as d; print(d.has_bfloat16(torch.device('cpu')))"
    assert python("-c", code, env=os.environ | {"ATEN_CPU_CAPABILITY": "avx2"}).strip() == "False"
