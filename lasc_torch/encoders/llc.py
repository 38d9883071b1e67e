"""Locality-constrained linear coding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.encoders.base import ONE_CELL, POOLINGS, Levels
from lasc_torch.encoders.codebook import CodebookEncoder
from lasc_torch.ops.pool import pool_amounts
from lasc_torch.ops.rows import Rows


class LLC(CodebookEncoder):
    """Write each descriptor as an affine combination of its k nearest words (Wang et al., 2010).

    Args:
        n_words: The number of words.
        ridge: Added to the local covariance's diagonal, as a share of its trace.
        pooling: `"sum"`, or the published `"max"`, which goes with `power=1`. With `"max"`, the
            pooled parts of a bag combine by `torch.maximum`.
    """

    samples_per_entry = 250

    def __init__(
        self,
        in_features: int,
        n_words: int = 1024,
        k: int = 5,
        *,
        ridge: float = 1e-4,
        pooling: str = "sum",
        pyramid: Levels = ONE_CELL,
        power: float = 0.5,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features, n_words, pyramid=pyramid, power=power, trainable=trainable,
            backend=backend, precision=precision,
        )  # fmt: skip
        self.ridge = checks.positive("ridge", ridge)
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self._set_codebook(1, k)

    def _pool(self, rows: Rows) -> Tensor:
        indices = self._nearest(rows.values.detach(), self._centers.detach(), self.k)[1]
        offsets = F.embedding(indices, self._centers).sub_(rows.values[:, None])
        local = offsets @ offsets.mT
        trace = local.diagonal(dim1=1, dim2=2).sum(1).clamp(min=torch.finfo(local.dtype).tiny)
        eye = torch.eye(self.k, dtype=local.dtype, device=local.device)
        system = local / trace[:, None, None] + self.ridge * eye
        codes = torch.linalg.solve_ex(system, torch.ones_like(local[:, :, :1]))[0].squeeze(2)
        codes = codes / codes.sum(1, keepdim=True)
        return pool_amounts(rows, indices, codes, self.size, self.pooling)[:, :, None]

    def _floats_per_row(self) -> int:
        # Overstated, so that the gathered words of a piece stay near the cache.
        return 8 * self.k * (self.in_features + self.k)
