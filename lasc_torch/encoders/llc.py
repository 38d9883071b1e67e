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

    `Encoder` describes the arguments not listed here.

    Args:
        n_words: The number of words, M.
        k: How many words code a descriptor.
        ridge: Added to the local covariance's diagonal, as a share of its trace.
        pooling: `"sum"`, or the published `"max"`, which goes with `power=1`. With `"max"`, the
            pooled parts of a bag combine by `torch.maximum`.

    Shape:
        - Output: `(B, cells * M)`.

    Example:
        >>> tokens = torch.randn(8, 100, 24)
        >>> LLC(24, n_words=16).fit(tokens)(tokens).shape
        torch.Size([8, 16])
    """

    after_fitting = ("ridge",)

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
            in_features,
            n_words,
            pyramid=pyramid,
            power=power,
            trainable=trainable,
            backend=backend,
            precision=precision,
        )
        self.ridge = checks.positive("ridge", ridge)
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self._set_codebook(1, k)

    def _pool(self, rows: Rows) -> Tensor:
        _, indices = self._nearest(rows.values.detach(), self._centers.detach(), self.k)
        coefficients = self._coefficients(rows.values, indices)
        return pool_amounts(rows, indices, coefficients, self.size, self.pooling)[:, :, None]

    def _coefficients(self, values: Tensor, indices: Tensor) -> Tensor:
        """Solve `(C + ridge trace(C) I) c = 1`, C being the local covariance, and scale c to sum to 1."""
        offsets = F.embedding(indices, self._centers).sub_(values[:, None])
        covariances = offsets @ offsets.mT
        traces = covariances.diagonal(dim1=1, dim2=2).sum(1).clamp(min=torch.finfo(values.dtype).tiny)
        identity = torch.eye(self.k, dtype=values.dtype, device=values.device)
        systems = covariances / traces[:, None, None] + self.ridge * identity
        solutions, _ = torch.linalg.solve_ex(systems, torch.ones_like(systems[:, :, :1]))
        return (solutions / solutions.sum(1, keepdim=True)).squeeze(2)

    def _floats_per_row(self) -> int:
        # Overstated, so that the gathered words of a piece stay near the cache.
        return 8 * self.k * (self.in_features + self.k)
