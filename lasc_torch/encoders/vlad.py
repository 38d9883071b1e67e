"""VLAD, and NetVLAD."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.bags import as_tensor
from lasc_torch.dictionary.base import Dictionary
from lasc_torch.encoders.base import ONE_CELL, Levels
from lasc_torch.encoders.codebook import CodebookEncoder
from lasc_torch.ops.pool import pool_dense
from lasc_torch.ops.pool_residuals import pool_residuals
from lasc_torch.ops.rows import Rows

# Smaller shares are zero, as denormals would slow a CPU.
_LEAST_SHARE = 1e-20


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
        n_clusters: The number of centres, M.
        assignment: `"hard"`, or `"soft"` for a softmax of `-sharpness * (distance / radius)^2`,
            where the radius is the RMS distance to the nearest centre.
        sharpness: How near to hard `fit` makes the soft assignment.
        unit_blocks: First bring each centre's sum to unit length however faint it is, as NetVLAD does.
            `block_norm` alone leaves a sum under a tenth of the radius short.

    Shape:
        - Output: `(B, cells * M * D)`.

    Example:
        >>> tokens = torch.randn(8, 100, 24)
        >>> VLAD(24, n_clusters=4).fit(tokens)(tokens).shape
        torch.Size([8, 96])
    """

    after_pooling = ("unit_blocks",)

    def __init__(
        self,
        in_features: int,
        n_clusters: int = 32,
        *,
        assignment: str = "hard",
        sharpness: float = 8.0,
        unit_blocks: bool = False,
        pyramid: Levels = ONE_CELL,
        power: float = 1.0,
        block_norm: float = 1.0,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features,
            n_clusters,
            pyramid=pyramid,
            power=power,
            block_norm=block_norm,
            trainable=trainable,
            backend=backend,
            precision=precision,
        )
        self.assignment = checks.one_of("assignment", assignment, ("hard", "soft"))
        self.sharpness = checks.positive("sharpness", sharpness)
        self.unit_blocks = bool(checks.one_of("unit_blocks", unit_blocks, (False, True)))
        self._set_codebook(self.in_features)
        if assignment == "soft":
            self.assigner = _Assignment(self.in_features, self.size, trainable)

    @classmethod
    def from_netvlad(cls, centroids: Any, weight: Any, bias: Any = None, **settings: Any) -> Self:
        """Make an encoder that gives a trained NetVLAD layer's codes.

        If that layer brings its input to unit length, do so before this one too.

        Args:
            centroids: `(M, D)`.
            weight: That of the assignment's convolution, `(M, D, 1, 1)` or `(M, D)`.
            bias: That of the convolution, `(M,)`, if it has one.
            **settings: The constructor's other arguments, such as `trainable=True`.

        Returns:
            The encoder, in float32 on the CPU.

        Example:
            >>> conv = torch.nn.Conv2d(8, 4, 1)
            >>> VLAD.from_netvlad(torch.randn(4, 8), conv.weight, conv.bias)(torch.randn(2, 8, 5, 5)).shape
            torch.Size([2, 32])
        """
        centroids = as_tensor(centroids, "centroids")
        weight = as_tensor(weight, "weight")
        bias = weight.new_zeros(weight.shape[:1]) if bias is None else as_tensor(bias, "bias")
        is_pointwise = weight.shape[:2] == centroids.shape and weight.numel() == centroids.numel()
        if centroids.ndim != 2 or not is_pointwise or bias.shape != centroids.shape[:1]:
            raise ValueError(
                "centroids must have shape (M, D), weight (M, D, 1, 1) and bias (M,); "
                f"got {tuple(centroids.shape)}, {tuple(weight.shape)} and {tuple(bias.shape)}"
            )
        size, dim = centroids.shape
        settings.setdefault("unit_blocks", True)
        # A blank encoder's origin is 0 and its radius 1, so it takes the weights as they are.
        encoder = cls(dim, size, assignment="soft", **settings)
        with torch.no_grad():
            encoder.dictionary.centers.copy_(centroids)
            encoder.assigner.weight.copy_(weight.flatten(1))
            encoder.assigner.bias.copy_(bias)
        return encoder._mark_fitted()

    def normalize(self, pooled: Tensor) -> Tensor:
        return super().normalize(F.normalize(pooled, dim=-1) if self.unit_blocks else pooled)

    def _follow_centers(self) -> None:
        if self.assignment == "soft":
            self.assigner.origin.copy_(self._centers.mean(0))
            centers = self._standardized(self._centers)
            self.assigner.weight.copy_(2 * self.sharpness * centers)
            self.assigner.bias.copy_(-self.sharpness * centers.square().sum(1))

    def _pool(self, rows: Rows) -> Tensor:
        if self.assignment == "hard":
            indices, shares = self._assign(rows.values)
            residuals, _ = pool_residuals(rows, indices, shares, self._centers, backend=self.backend)
            return (residuals / self._radius)[:, :, None]
        sums, mass = pool_dense(rows, self._soft_code, self.size).split([self.in_features, 1], 2)
        return (sums - mass * self._standardized(self._centers))[:, :, None]

    def _standardized(self, values: Tensor) -> Tensor:
        return (values - self.assigner.origin.to(values.dtype)) / self._radius

    def _soft_code(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The shares `(n, M)`, and the descriptors with a 1 appended, whose sum is the mass, `(n, D + 1)`."""
        values = self._standardized(values)
        weight = self.assigner.weight.to(values.dtype)
        bias = self.assigner.bias.to(values.dtype)
        shares = F.linear(values, weight, bias).softmax(1)
        return F.threshold(shares, _LEAST_SHARE, 0), F.pad(values, (0, 1), value=1.0)

    def _floats_per_row(self) -> int:
        shares = 2 * self.size if self.assignment == "soft" else 0
        return 4 * self.in_features + shares
