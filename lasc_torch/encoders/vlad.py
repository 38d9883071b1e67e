"""VLAD, and NetVLAD."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.dictionary.base import Dictionary
from lasc_torch.encoders.base import ONE_CELL, Levels
from lasc_torch.encoders.codebook import CodebookEncoder
from lasc_torch.ops.pool import pool_dense
from lasc_torch.ops.pool_residuals import pool_residuals
from lasc_torch.ops.rows import Rows


class _Assignment(Dictionary):
    """NetVLAD's own linear layer, on descriptors about `origin` in units of the codebook's radius."""

    weight: Tensor
    bias: Tensor
    origin: Tensor

    def __init__(self, dim: int, size: int, trainable: bool) -> None:
        super().__init__(trainable, weight=(size, dim), bias=(size,))
        self.register_buffer("origin", torch.zeros(dim))


class VLAD(CodebookEncoder):
    """For each centre, the sum of its descriptors' residuals; by default intra-normalised.

    `assignment="soft"` with `trainable=True` is NetVLAD: the assignment has weights of its own,
    which `fit` sets from the centres. `Encoder` describes the arguments not listed here.

    Args:
        n_clusters: The number of centres.
        assignment: `"hard"`, or `"soft"` for a softmax of `-sharpness * (distance / radius)^2`,
            where the radius is the RMS distance to the nearest centre.
    """

    def __init__(
        self,
        in_features: int,
        n_clusters: int = 32,
        *,
        assignment: str = "hard",
        sharpness: float = 8.0,
        pyramid: Levels = ONE_CELL,
        power: float = 1.0,
        block_norm: float = 1.0,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features, n_clusters, pyramid=pyramid, power=power, block_norm=block_norm,
            trainable=trainable, backend=backend, precision=precision,
        )  # fmt: skip
        self.assignment = checks.one_of("assignment", assignment, ("hard", "soft"))
        self.sharpness = checks.positive("sharpness", sharpness)
        self._set_codebook(self.in_features)
        if assignment == "soft":
            self.assigner = _Assignment(self.in_features, self.size, trainable)

    def _pool(self, rows: Rows) -> Tensor:
        if self.assignment == "hard":
            residuals, _ = pool_residuals(
                rows, *self._assign(rows.values), self._centers, backend=self.backend
            )
            return (residuals / self._radius)[:, :, None]
        sums, mass = pool_dense(rows, self._share, self.size).split([self.in_features, 1], 2)
        return (sums - mass * self._standard(self._centers))[:, :, None]

    def _standard(self, values: Tensor) -> Tensor:
        return (values - self.assigner.origin.to(self.dtype)) / self._radius

    def _share(self, values: Tensor) -> tuple[Tensor, Tensor]:
        values = self._standard(values)
        layer = (t.to(self.dtype) for t in (self.assigner.weight, self.assigner.bias))
        shares = F.linear(values, *layer).softmax(1)
        return shares.masked_fill(shares < 1e-20, 0), F.pad(values, (0, 1), value=1.0)

    def _floats_per_row(self) -> int:
        return 4 * self.in_features + 2 * self.size

    def _fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        super()._fit(points, seed, kmeans_backend)
        if self.assignment == "soft":
            self.assigner.origin.copy_(self._centers.mean(0))
            centers = self._standard(self._centers)
            self.assigner.weight.copy_(2 * self.sharpness * centers)
            self.assigner.bias.copy_(-self.sharpness * centers.square().sum(1))
