"""A dictionary of plain points."""

import torch
from torch import Tensor

from lasc_torch.dictionary.base import Dictionary, mean_square_offset
from lasc_torch.dictionary.kmeans import partition


class Codebook(Dictionary):
    """k-means `centers` `(M, D)`, and `radius`, the RMS distance to the nearest of them."""

    centers: Tensor
    log_radius: Tensor

    def __init__(self, dim: int, size: int, trainable: bool) -> None:
        super().__init__(trainable, centers=(size, dim))
        self.register_buffer("log_radius", torch.zeros(()))

    @property
    def radius(self) -> Tensor:
        return self.log_radius.exp()

    def fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        centers, labels = partition(points, len(self.centers), seed, kmeans_backend)
        self.centers.copy_(centers)
        variance = mean_square_offset(points, labels, centers)
        self.log_radius.copy_((variance * points.shape[1]).log() / 2)
