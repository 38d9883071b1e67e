"""Sparse coding."""

from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.dictionary.atoms import Atoms
from lasc_torch.encoders.base import ONE_CELL, POOLINGS, Encoder, Levels
from lasc_torch.ops.lasso import lasso
from lasc_torch.ops.pool import pool_amounts
from lasc_torch.ops.rows import Rows


class SparseCoding(Encoder):
    """Pool the absolute values of lasso codes over a learnt dictionary (Yang et al., 2009).

    The solver's steps depend on the data, so this encoder does not compile or export. `Encoder` describes
    the arguments not listed here.

    Args:
        n_atoms: The number of atoms, M.
        alpha: The weight of the L1 penalty, for descriptors scaled to an RMS length of 1.
        n_iter: Mini-batches of dictionary learning.
        pooling: `"sum"`, or the published `"max"`, as for `LLC`.

    Shape:
        - Output: `(B, cells * M)`.

    Example:
        >>> import torch
        >>> tokens = torch.randn(8, 100, 24)
        >>> SparseCoding(24, n_atoms=16, n_iter=2).fit(tokens)(tokens).shape
        torch.Size([8, 16])
    """

    dictionary: Atoms
    samples_per_entry = 100

    def __init__(
        self,
        in_features: int,
        n_atoms: int = 1024,
        *,
        alpha: float = 0.15,
        n_iter: int = 30,
        pooling: str = "sum",
        pyramid: Levels = ONE_CELL,
        power: float = 0.5,
        trainable: bool = False,
        backend: str = "auto",
        precision: str = "float32",
    ) -> None:
        super().__init__(
            in_features,
            n_atoms,
            pyramid=pyramid,
            power=power,
            trainable=trainable,
            backend=backend,
            precision=precision,
        )
        self.alpha = checks.positive("alpha", alpha)
        self.n_iter = checks.integer("n_iter", n_iter)
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self._set_shape(1, 1, self.in_features + self.size)
        self.dictionary = Atoms(self.in_features, self.size, trainable)

    def _pool(self, rows: Rows) -> Tensor:
        atoms = self.dictionary.atoms.to(self.dtype)
        radius = self.dictionary.log_radius.to(self.dtype).exp()
        indices, codes = lasso(rows.values / radius, atoms, self.alpha)
        return pool_amounts(rows, indices, codes.abs(), self.size, self.pooling)[:, :, None]

    def _floats_per_row(self) -> int:
        return 16 * (self.size + self.in_features)

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        self.dictionary.fit(points, seed, kmeans, self.alpha, self.n_iter)
