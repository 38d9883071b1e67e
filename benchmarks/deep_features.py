"""ResNet features of the real data sets, computed once and kept on disk."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

import lasc_torch as lt
from lasc_torch._support.seeds import seeded
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.data.images.loading import image_batches
from lasc_torch.learning import metrics
from lasc_torch.learning.splits import places_in_class

CACHE = Path("runs/features")


def _cached(name: str, folder: Path) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    return CACHE / f"{name}-{folder.parent.name}-{folder.name}.safetensors"


def _image_batches(folder: Path, device: torch.device) -> Iterator[list[Tensor]]:
    paths, _ = lt.class_folders(folder)
    return image_batches(ImageSettings(None).load, paths, None, device)


def resnet18_tokens(folder: Path, layer: str, sizes: Sequence[int], device: torch.device) -> Tensor:
    """`(images, tokens, D)` in float16, from `layer3` or `layer4`, the sizes one after another."""
    parts = []
    for size in sizes:
        file = _cached(f"resnet18-{size}", folder)
        if not file.exists():
            save_file(_last_two_layers(folder, size, device), file)
        parts.append(load_file(file)[layer])
    return torch.cat(parts, 1).to(device)


@torch.no_grad()
def _last_two_layers(folder: Path, size: int, device: torch.device) -> dict[str, Tensor]:
    backbone = lt.Backbone("resnet18.a1_in1k", "layer3", (size,)).to(device)
    third = []
    fourth = []
    for images in _image_batches(folder, device):
        tokens = backbone(images).values.unflatten(0, (len(images), -1))
        last_map = backbone.model.layer4(tokens.mT.unflatten(2, (size // 16, -1)))
        third.append(tokens.half().cpu())
        fourth.append(last_map.flatten(2).mT.half().cpu())
    return {"layer3": torch.cat(third), "layer4": torch.cat(fourth).contiguous()}


def resnet50_pooled(folder: Path, device: torch.device) -> Tensor:
    """The mean of the last feature map at 224 pixels, `(images, 2048)`."""
    file = _cached("resnet50", folder)
    if not file.exists():
        backbone = lt.Backbone("resnet50.a1_in1k", sizes=(224,)).to(device)
        means = [bag.mean(0).cpu() for images in _image_batches(folder, device) for bag in backbone(images)]
        save_file({"features": torch.stack(means)}, file)
    return load_file(file)["features"]


def class_numbers(folder: Path, device: torch.device) -> Tensor:
    return torch.tensor(np.unique(lt.class_folders(folder)[1], return_inverse=True)[1], device=device)


def first_of_each_class(labels: Tensor, count: int, seed: int = 0) -> Tensor:
    return places_in_class(labels, seeded(seed))[0] < count


def average_pooling(tokens: Tensor) -> Tensor:
    return F.normalize(tokens.mean(1, dtype=torch.float32))


def class_accuracy(truth: Tensor, predicted: Tensor) -> float:
    """Mean class accuracy, in percent."""
    return 100 * metrics.accuracies(truth, predicted, int(truth.max()) + 1)["mean_class_accuracy"]


def scene_tokens(
    data: Path, device: torch.device, sizes: Sequence[int] = (192, 256, 384)
) -> list[tuple[Tensor, Tensor]]:
    """Last-layer tokens and labels of the training images, then of the test images."""
    folders = [data / "scene15" / part for part in ("train", "test")]
    return [(resnet18_tokens(f, "layer4", sizes, device), class_numbers(f, device)) for f in folders]
