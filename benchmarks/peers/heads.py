"""The pooling layers that people use today, on tokens `(B, N, D)`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class NetVLAD(nn.Module):
    """As two matrix products."""

    def __init__(self, dim: int, n_clusters: int) -> None:
        super().__init__()
        self.assign, self.centers = nn.Linear(dim, n_clusters), nn.Parameter(torch.randn(n_clusters, dim))

    def forward(self, tokens: Tensor) -> Tensor:
        shares = self.assign(tokens).softmax(2)
        residuals = shares.mT @ tokens - shares.sum(1)[:, :, None] * self.centers
        return F.normalize(F.normalize(residuals, dim=2).flatten(1))


class GeneralizedMean(nn.Module):
    """With a fixed exponent of 1 it is average pooling."""

    def __init__(self, exponent: float, trainable: bool) -> None:
        super().__init__()
        self.exponent = nn.Parameter(torch.tensor(exponent), trainable)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.normalize(tokens.clamp(min=1e-6).pow(self.exponent).mean(1).pow(1 / self.exponent))
