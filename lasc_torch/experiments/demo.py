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
from lasc_torch.tasks.classify.images import ImageClassifier


def run_demo(device: torch.device, progress: bool) -> dict[str, Any]:
    """Fit a small classifier on three in five of the digits, and report its accuracy on the others."""
    start = time.perf_counter()
    digits = load_digits()
    images = F.interpolate(torch.tensor(digits.images / 16).float()[:, None], size=48, mode="bilinear")
    labels = torch.tensor(digits.target)
    is_training = share_of_each_class(labels, 0.6, seeded(0))
    encoder = LASC(128, 32, 32, pyramid=PAPER_PYRAMID)
    model = ImageClassifier(DenseSIFT((4, 6, 8)), encoder, device=device, progress=progress)
    model.fit(images[is_training], labels[is_training])
    return {
        "accuracy": model.score(images[~is_training], labels[~is_training]),
        "training_images": int(is_training.sum()),
        "test_images": int((~is_training).sum()),
        "seconds": round(time.perf_counter() - start, 1),
        "hardware": hardware(device),
    }
