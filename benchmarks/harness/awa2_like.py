"""Generated features of AwA2's shape: 37,322 x 2,048, non-negative, in 50 classes."""

import numpy as np
import torch

from benchmarks.harness.timing import Setup
from lasc_torch._support.seeds import seeded

N_ROWS = 37_322
N_TRAINING = 22_393
DIM = 2048


def generate(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled rows with AwA2's real labels if the data folder is given, and even classes if not.

    The spectrum falls off as a power, and the mean variance is near the real features' 0.5.
    """
    generator = seeded(0)
    labels = torch.arange(N_ROWS) % 50
    if setup.data and not setup.quick:
        labels = torch.tensor(np.loadtxt(next((setup.data / "awa2").rglob("AwA2-labels.txt")), int)) - 1
    n_rows, dim = setup.amount((N_ROWS, DIM), (1000, 128))
    labels = labels[torch.randperm(N_ROWS, generator=generator)[:n_rows]]
    mixing = torch.randn(512, dim, generator=generator) * (torch.arange(512)[:, None] + 6.0) ** -0.5
    means = 0.55 * torch.randn(50, 512, generator=generator) * (torch.arange(512) < 64)
    rows = torch.empty(n_rows, dim)
    for out, classes in zip(rows.split(2048), labels.split(2048), strict=True):
        hidden = means[classes] + torch.randn(len(out), 512, generator=generator)
        out.copy_((0.42 * hidden @ mixing + 0.2 * torch.randn(out.shape, generator=generator) + 0.3).relu_())
    return rows.numpy(), labels.numpy()
