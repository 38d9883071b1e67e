"""The histogram of visual words."""

from torch import Tensor

from lasc_torch.encoders.base import ONE_CELL, Levels
from lasc_torch.encoders.codebook import CodebookEncoder
from lasc_torch.ops.pool import pool_amounts
from lasc_torch.ops.rows import Rows


class BagOfWords(CodebookEncoder):
    """Count the descriptors nearest to each word. The default power gives the Hellinger kernel.

    Args:
        n_words: The number of words.
        k: Share each descriptor among this many words, by a Gaussian of the distance.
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
            in_features, n_words, pyramid=pyramid, power=power, trainable=trainable,
            backend=backend, precision=precision,
        )  # fmt: skip
        self._set_codebook(1, k)

    def _pool(self, rows: Rows) -> Tensor:
        return pool_amounts(rows, *self._assign(rows.values), self.size)[:, :, None]
