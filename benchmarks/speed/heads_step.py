"""A training step after `replace_pooling`, beside the unchanged network's."""

from collections.abc import Callable, Iterator

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lasc_torch as lt
from benchmarks.harness import transfer
from benchmarks.harness.timing import Row, Setup, race
from lasc_torch.backends.devices import has_bfloat16


def _step(model: nn.Module, images: Tensor, precision: torch.autocast) -> Callable[[], None]:
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5)
    labels = torch.arange(len(images), device=images.device) % 10

    def step() -> None:
        with precision:
            loss = F.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def run(setup: Setup) -> Iterator[Row]:
    photo = setup.photo.expand(setup.amount(32, 2), 3, -1, -1)
    images = F.interpolate(photo, (transfer.SIDE, transfer.SIDE)) * 4 - 2
    images = (images + 0.1 * torch.randn_like(images)).contiguous(memory_format=torch.channels_last)
    precisions = {"float32": torch.autocast(setup.device.type, enabled=False)}
    if has_bfloat16(setup.device):
        precisions["bfloat16"] = transfer.mixed_precision(setup)
    for title, name in transfer.NETWORKS.items():
        network = timm.create_model(name, pretrained=True, num_classes=10)
        network.to(setup.device, memory_format=torch.channels_last)
        model = lt.replace_pooling(network, images)
        for kind, precision in precisions.items():
            steps = {"own": _step(network, images, precision), "ours": _step(model, images, precision)}
            seconds = race(setup.amount(15, 1), **steps)
            yield {
                "network": title,
                "arithmetic": kind,
                "as it is, ms": 1e3 * seconds["own"],
                "replace_pooling, ms": 1e3 * seconds["ours"],
                "ratio": seconds["ours"] / seconds["own"],
            }
