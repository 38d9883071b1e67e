"""Generated bags that are like the patches of slides: mixed tissues, a few of them changed or foreign."""

from collections.abc import Sequence

import numpy as np

Bag = np.ndarray


class Slides:
    """One kind of slide. Each call draws new ones, so a test set is a second call.

    Args:
        seed: Decides the tissues and all draws.
        dim: The instances' dimension.
        n_tissues: How many Gaussians of deviation 1 a slide mixes, in shares of its own.
        lengths: The fewest and the most instances in a bag.
    """

    def __init__(
        self, seed: int, dim: int = 64, n_tissues: int = 8, lengths: tuple[int, int] = (1000, 1000)
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._lengths = lengths
        self._tissues = 2 * self._rng.normal(size=(n_tissues, dim))
        self._foreign_tissue = 2 * self._rng.normal(size=dim)

    def normal(self) -> Bag:
        """A bag with nothing to find."""
        n_tissues, dim = self._tissues.shape
        length = self._rng.integers(*self._lengths, endpoint=True)
        kinds = self._rng.choice(n_tissues, length, p=self._rng.dirichlet(np.full(n_tissues, 2)))
        return self._tissues[kinds].astype(np.float32) + self._rng.standard_normal((length, dim), np.float32)

    def moved(self, share: float, first_column: int = 0) -> Bag:
        """A bag in which the first `share` of the instances is moved by 3 in four columns."""
        bag = self.normal()
        bag[: round(share * len(bag)), first_column : first_column + 4] += 3
        return bag

    def uneven(self, counts: Sequence[int]) -> tuple[list[Bag], np.ndarray]:
        """So many bags of each class. All but the first class have a third moved, in their own columns."""
        labels = np.repeat(np.arange(len(counts)), counts)
        return [self.moved(1 / 3, 4 * (label - 1)) if label else self.normal() for label in labels], labels

    def with_foreign(self, count: int, scattered: bool = False) -> Bag:
        """A bag whose first `count` instances are of one more tissue or, if `scattered`, each of its own."""
        bag = self.normal()
        shape = count, bag.shape[1]
        centers = 2 * self._rng.normal(size=shape) if scattered else self._foreign_tissue
        bag[:count] = centers + self._rng.normal(size=shape)
        return bag

    def rare(self, n_bags: int, scattered: bool = False) -> tuple[list[Bag], np.ndarray]:
        """Every other bag has the label 1, and two to seven foreign instances."""
        labels = np.arange(n_bags) % 2
        return [self.with_foreign(label * self._rng.integers(2, 8), scattered) for label in labels], labels
