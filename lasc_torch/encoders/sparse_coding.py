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

    The solver's steps depend on the data, so this encoder does not compile or export.

    Args:
        n_atoms: The number of atoms.
        alpha: The weight of the L1 penalty, for descriptors scaled to an RMS length of 1.
        n_iter: Mini-batches of dictionary learning.
        pooling: `"sum"`, or the published `"max"`, as for `LLC`.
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
    ) -> None:
        super().__init__(in_features, n_atoms, pyramid=pyramid, power=power, trainable=trainable)
        self.alpha, self.n_iter = checks.positive("alpha", alpha), checks.integer("n_iter", n_iter)
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self._set_shape(1, 1, self.in_features + self.size)
        self.dictionary = Atoms(self.in_features, self.size, trainable)

    def _pool(self, rows: Rows) -> Tensor:
        atoms, radius = (
            self.dictionary.atoms.to(self.dtype),
            self.dictionary.log_radius.to(self.dtype).exp(),
        )
        indices, codes = lasso(rows.values / radius, atoms, self.alpha)
        return pool_amounts(rows, indices, codes.abs(), self.size, self.pooling)[:, :, None]

    def _floats_per_row(self) -> int:
        return 16 * (self.size + self.in_features)

    def _fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        self.dictionary.fit(points, seed, kmeans_backend, self.alpha, self.n_iter)
