"""Four small tasks of transfer learning, with splits that all contenders share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lasc_torch as lt
from benchmarks.harness.timing import Setup
from lasc_torch._support.seeds import seeded
from lasc_torch.backends.devices import has_bfloat16
from lasc_torch.experiments import layouts
from lasc_torch.learning.splits import places_in_class

SETS = ("textures", "land_use", "caltech256", "scene15")
NETWORKS = {"ResNet-18": "resnet18.a1_in1k", "ViT-Ti/16": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"}
SEEDS = (0, 1, 2)
SIDE = 224


class Images(NamedTuple):
    pixels: Tensor
    """`(N, 3, SIDE, SIDE)` bytes."""
    labels: Tensor


def pool_and_test(setup: Setup, name: str) -> tuple[Images, Images]:
    """30 images a class to train and validate on, and 25 to test on. They are the same for every seed."""
    n_pool, n_test = setup.amount((30, 25), (3, 1))
    [(pool, test)] = layouts.read_dataset(setup.data / name, name).partitions
    if test is None:
        return _read(pool, 0, n_pool), _read(pool, n_pool, n_pool + n_test)
    return _read(pool, 0, n_pool), _read(test, 0, n_test)


def is_training(labels: Tensor, seed: int) -> Tensor:
    """A third of each class of the pool. The rest is for validation."""
    return places_in_class(labels, seeded(seed))[0] < labels.bincount().min() // 3


def mixed_precision(setup: Setup) -> torch.autocast:
    return torch.autocast(setup.device.type, torch.bfloat16, enabled=has_bfloat16(setup.device))


@torch.no_grad()
def outputs(setup: Setup, network: nn.Module, pixels: Tensor) -> Tensor:
    """What a timm network makes of each image, on the host."""
    network.eval()
    with mixed_precision(setup):
        return torch.cat([network(standardized(batch, network)).float().cpu() for batch in pixels.split(16)])


def standardized(pixels: Tensor, network: nn.Module) -> Tensor:
    """Bytes as a timm network takes them."""
    device = next(network.parameters()).device
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return ((pixels / 255 - mean) / std).to(device, memory_format=torch.channels_last)


def _read(files: layouts.Labelled, first: int, last: int) -> Images:
    labels = torch.tensor(files.labels)
    places = places_in_class(labels, seeded(0))[0]
    rows = ((first <= places) & (places < last)).nonzero()[:, 0]
    images = (lt.load_image(files.paths[row], None).expand(3, -1, -1)[None] for row in rows)
    resized = [F.interpolate(image, (SIDE, SIDE), mode="bilinear", antialias=True) for image in images]
    return Images(torch.cat(resized), labels[rows])
