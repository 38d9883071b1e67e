"""ResNet-18's last-layer tokens of 15-Scene, computed once and kept on disk."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Setup
from lasc_torch._support.seeds import seeded
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.data.images.loading import image_batches
from lasc_torch.learning import metrics
from lasc_torch.learning.splits import places_in_class


def scene_tokens(setup: Setup, sizes: Sequence[int] = (192, 256, 384)) -> list[tuple[Tensor, Tensor]]:
    """Float16 tokens `(images, tokens, 512)` and class numbers: for training, then for testing."""
    parts = []
    for part in ("train", "test"):
        _, labels = lt.class_folders(setup.data / "scene15" / part)
        tokens = torch.cat([_tokens(setup, part, size) for size in setup.amount(sizes, (64,))], 1)
        parts.append((tokens, torch.tensor(np.unique(labels, return_inverse=True)[1], device=setup.device)))
    return parts


def _tokens(setup: Setup, part: str, size: int) -> Tensor:
    file = setup.runs / f"features/resnet18-{size}-{part}.safetensors"
    if not file.exists():
        paths, _ = lt.class_folders(setup.data / "scene15" / part)
        backbone = lt.Backbone("resnet18.a1_in1k", "layer4", (size,)).to(setup.device)
        batches = image_batches(ImageSettings(None).load, paths, None, setup.device)
        tokens = torch.stack([bag.half().cpu() for images in batches for bag in backbone(images)])
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file({"tokens": tokens}, file)
    return load_file(file)["tokens"].to(setup.device)


def first_of_each_class(labels: Tensor, count: int, seed: int = 0) -> Tensor:
    return places_in_class(labels, seeded(seed))[0] < count


def average_pooling(tokens: Tensor) -> Tensor:
    return F.normalize(tokens.mean(1, dtype=torch.float32))


def class_accuracy(truth: Tensor, predicted: Tensor) -> float:
    """Mean class accuracy, in percent."""
    return 100 * metrics.accuracies(truth, predicted, int(truth.max()) + 1)["mean_class_accuracy"]
