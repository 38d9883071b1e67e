"""Average pooling, the encoder with no dictionary."""

import torch
from torch import Tensor

from lasc_torch.encoders.base import ONE_CELL, Encoder, Levels
from lasc_torch.ops.pool_residuals import pool_residuals
from lasc_torch.ops.rows import Rows


class Average(Encoder):
    """The mean descriptor, at unit length: what a linear probe takes of a network.

    It learns nothing, and so needs no `fit`. `Encoder` describes the arguments.

    Shape:
        - Output: `(B, cells * D)`.

    Example:
        >>> Average(2)(torch.tensor([[[1.0, 8.0], [5.0, 0.0]]]))
        tensor([[0.6000, 0.8000]])
    """

    def __init__(
        self, in_features: int, *, pyramid: Levels = ONE_CELL, power: float = 1.0, backend: str = "auto"
    ) -> None:
        super().__init__(in_features, 1, pyramid=pyramid, power=power, backend=backend)
        # Nothing reads it, but state dictionaries have this key.
        self.allocate((1, self.in_features), origin=(1, self.in_features))
        self.dictionary.get_buffer("origin").zero_()
        self._mark_fitted()

    @property
    def is_fitted(self) -> bool:
        """True, whatever a loader has left in the buffers."""
        return True

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        pass

    def _pool(self, rows: Rows) -> Tensor:
        ones = rows.values.new_ones(rows.values.shape[0], 1)
        entries = torch.zeros_like(ones, dtype=torch.int64)
        origin = ones.new_zeros(1, self.in_features)
        sums, _ = pool_residuals(rows, entries, ones, origin, backend=self.backend)
        return sums[:, :, None]
