"""The mean descriptor with its length, which is what changes in step with a bag's make-up."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.registration import register
from lasc_torch.dictionary.subspaces import local_pca
from lasc_torch.encoders.base import Encoder

_MOST_DAMPED = 32
_LEAST_REST = 0.01


@register
class CenteredMean(Encoder):
    """The mean descriptor, less that of the training sample. Unlike `Average` it is not normalised.

    Args:
        in_features: The descriptors' dimension, D.
        whiten: Damp the directions in which descriptors vary most, down to the mean variance of the others.
            Where bags mix a few kinds of descriptor in any shares, that leaves what else sets them apart.
        scale: What the code is multiplied by.

    Shape:
        - Output: `(B, D)`.
    """

    after_pooling = ("whiten", "scale")

    def __init__(self, in_features: int, *, whiten: bool = False, scale: float = 1.0) -> None:
        super().__init__(in_features, 1)
        dim = self.in_features
        self.whiten = bool(checks.one_of("whiten", whiten, (False, True)))
        self.scale = checks.positive("scale", scale)
        self.allocate((1, dim + 1), origin=(dim,), damped=(dim, min(_MOST_DAMPED, 1 + dim // 4)))
        self.out_features = dim

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        origin, damped = self.dictionary.get_buffer("origin"), self.dictionary.get_buffer("damped")
        origin.copy_(points.mean(0))
        dim, n_damped = damped.shape
        pca = local_pca(
            points, points.new_zeros(len(points), dtype=torch.int64), origin[None], n_damped, 0, seed
        )
        rest = (dim * pca.mean_variance - pca.variances.sum()).clamp(min=0) / max(1, dim - n_damped)
        kept = (rest.maximum(_LEAST_REST * pca.mean_variance) / pca.variances).clamp(max=1).sqrt()
        damped.copy_(pca.bases[0] * (1 - kept).sqrt())

    def code_descriptors(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        counted = F.pad(descriptors - self.dictionary.get_buffer("origin"), (0, 1), value=1.0)
        return descriptors.new_zeros(len(descriptors), 1, dtype=torch.int64), counted[:, None, None]

    def normalize(self, pooled: Tensor) -> Tensor:
        sums, counts = pooled.flatten(1).split([self.in_features, 1], 1)
        if self.whiten:
            damped = self.dictionary.get_buffer("damped")
            sums = sums - sums @ damped @ damped.T
        return self.scale * sums / counts.where(counts > 0, 1)
