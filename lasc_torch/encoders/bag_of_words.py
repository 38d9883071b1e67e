"""The histogram of visual words."""

from torch import Tensor

from lasc_torch.encoders.base import ONE_CELL, Levels
from lasc_torch.encoders.codebook import CodebookEncoder
from lasc_torch.ops.pool import pool_amounts
from lasc_torch.ops.rows import Rows


class BagOfWords(CodebookEncoder):
    """Count the descriptors nearest to each word. The default power gives the Hellinger kernel.

    `Encoder` describes the arguments not listed here.

    Args:
        n_words: The number of words, M.
        k: Share each descriptor among this many words, by a Gaussian of the distance.

    Shape:
        - Output: `(B, cells * M)`.

    Example:
        >>> import torch
        >>> tokens = torch.randn(8, 100, 24)
        >>> BagOfWords(24, n_words=16).fit(tokens)(tokens).shape
        torch.Size([8, 16])
    """

    samples_per_entry = 250

    def __init__(
        self,
        in_features: int,
        n_words: int = 1024,
        k: int = 1,
        *,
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
        self._set_codebook(1, k)

    def _pool(self, rows: Rows) -> Tensor:
        indices, shares = self._assign(rows.values)
        return pool_amounts(rows, indices, shares, self.size)[:, :, None]
