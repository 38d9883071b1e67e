"""Super-vector coding."""

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.encoders.base import ONE_CELL, Levels
from lasc_torch.encoders.codebook import CodebookEncoder
from lasc_torch.ops.pool_residuals import pool_residuals
from lasc_torch.ops.rows import Rows


class SuperVector(CodebookEncoder):
    """For each word, `[s n, sum of residuals] / sqrt(n)`, n being its count (Zhou et al., 2010).

    `Encoder` describes the arguments not listed here.

    Args:
        n_words: The number of words, M.
        k: Share each descriptor among this many words, by a Gaussian of the distance.
        mass_weight: s, in units of the RMS distance to the nearest word.

    Shape:
        - Output: `(B, cells * M * (1 + D))`.

    Example:
        >>> tokens = torch.randn(8, 100, 24)
        >>> SuperVector(24, n_words=4).fit(tokens)(tokens).shape
        torch.Size([8, 100])
    """

    after_fitting = ("mass_weight",)

    def __init__(
        self,
        in_features: int,
        n_words: int = 32,
        k: int = 1,
        *,
        mass_weight: float = 0.1,
        pyramid: Levels = ONE_CELL,
        power: float = 1.0,
        block_norm: float = 0.0,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features,
            n_words,
            pyramid=pyramid,
            power=power,
            block_norm=block_norm,
            trainable=trainable,
            backend=backend,
            precision=precision,
        )
        self.mass_weight = checks.positive("mass_weight", mass_weight)
        self._set_codebook(self.in_features + 1, k)

    def _pool(self, rows: Rows) -> Tensor:
        indices, shares = self._assign(rows.values)
        residuals, mass = pool_residuals(rows, indices, shares, self._centers, backend=self.backend)
        return torch.cat([self.mass_weight * mass, residuals / self._radius], 2)[:, :, None]

    def normalize(self, pooled: Tensor) -> Tensor:
        mass = pooled[..., :1] / self.mass_weight
        return super().normalize(pooled * mass.clamp(min=1e-12).rsqrt())
