"""A copy of a frozen network that is quicker to run: batch norms folded, and products in bfloat16."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from lasc_torch._support.seeds import seeded
from lasc_torch.backends.devices import has_bfloat16
from lasc_torch.features.layers import Tap, read_outputs

_FOLDING_TOLERANCE = 1e-3


class _Copy(NamedTuple):
    network: nn.Module
    made_from: list[object]


# Kept apart from their networks, so that they are never saved, copied or moved with those.
_COPIES: WeakKeyDictionary[nn.Module, _Copy] = WeakKeyDictionary()


def quick_outputs(network: nn.Module, images: Tensor, taps: Sequence[Tap]) -> list[Tensor]:
    """`read_outputs` of a float32 network by its quick copy, which is made anew when the weights change."""
    in_bfloat16 = has_bfloat16(images.device)
    layers = list(network.modules())
    # Whoever hooked a layer expects to hear from that very layer.
    if not any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers):
        made_from = [images.device, in_bfloat16, *taps, *_stamps(layers)]
        kept = _COPIES.get(network)
        if kept is None or kept.made_from != made_from:
            kept = _COPIES[network] = _Copy(_quick_copy(network, images, taps, in_bfloat16), made_from)
        network = kept.network
    # Norms, and a transformer's running sum, stay in float32.
    with torch.autocast(images.device.type, torch.bfloat16, enabled=in_bfloat16):
        return [output.float() for output in read_outputs(network, images, taps)]


def _stamps(layers: list[nn.Module]) -> list[tuple[int, int]]:
    holders = (each for layer in layers for each in (layer._parameters, layer._buffers))
    tensors = (each for holder in holders for each in holder.values() if each is not None)
    return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]


def _quick_copy(network: nn.Module, images: Tensor, taps: Sequence[Tap], in_bfloat16: bool) -> nn.Module:
    with torch.autocast(images.device.type, enabled=False), torch.inference_mode(False), torch.no_grad():
        quick = _folded(network, images, taps)
        for layer in quick.modules():
            if type(layer) is nn.Conv2d:
                layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)
            if in_bfloat16 and type(layer) in (nn.Conv2d, nn.Linear):
                layer.bfloat16()
    return quick


def _folded(network: nn.Module, images: Tensor, taps: Sequence[Tap]) -> nn.Module:
    """A copy with each batch norm folded into the convolution before it, if that changes no tap's output."""
    folded = copy.deepcopy(network)
    pairs = [
        (first, convolution, second, norm)
        for (first, convolution), (second, norm) in pairwise(folded.named_modules())
        if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d
        if norm.track_running_stats and norm.num_features == convolution.out_channels
    ]
    if not pairs:
        return folded
    for first, convolution, second, norm in pairs:
        folded.set_submodule(first, fuse_conv_bn_eval(convolution.eval(), norm.eval()))
        folded.set_submodule(second, nn.Identity())
    # The order in which layers were defined only suggests which feeds which.
    noise = torch.randn(1, *images.shape[1:], generator=seeded(0), device="cpu").to(images)
    outputs = zip(read_outputs(folded, noise, taps), read_outputs(network, noise, taps), strict=True)
    agrees = all((ours - its).norm() <= _FOLDING_TOLERANCE * its.norm() for ours, its in outputs)
    return folded if agrees else copy.deepcopy(network)
