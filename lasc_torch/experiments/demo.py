"""The whole job on data that needs no download: scikit-learn's digits, enlarged."""

import time
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from lasc_torch._support.environment import hardware
from lasc_torch._support.seeds import seeded
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.presets import PAPER_PYRAMID
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.learning.splits import share_of_each_class
from lasc_torch.tasks.image_classifier import ImageClassifier


def run_demo(device: torch.device, progress: bool) -> dict[str, Any]:
    start, digits = time.perf_counter(), load_digits()
    images = F.interpolate(torch.tensor(digits.images / 16).float()[:, None], size=48, mode="bilinear")
    labels = torch.tensor(digits.target)
    train = share_of_each_class(labels, 0.6, seeded(0))
    encoder = LASC(128, 32, 32, pyramid=PAPER_PYRAMID)
    model = ImageClassifier(DenseSIFT((4, 6, 8)), encoder, device=device, progress=progress)
    accuracy = model.fit(images[train], labels[train]).score(images[~train], labels[~train])
    return {
        "accuracy": accuracy,
        "training_images": int(train.sum()),
        "test_images": int((~train).sum()),
        "seconds": round(time.perf_counter() - start, 1),
        "hardware": hardware(device),
    }
