"""A dictionary for sparse coding, learnt from mini-batches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.dictionary.base import Dictionary
from lasc_torch.dictionary.kmeans import partition
from lasc_torch.ops.lasso import lasso


class Atoms(Dictionary):
    """`atoms` `(M, D)` of length 1 at most, for descriptors divided by `radius`, their RMS length."""

    atoms: Tensor
    log_radius: Tensor

    def __init__(self, dim: int, size: int, trainable: bool) -> None:
        super().__init__(trainable, atoms=(size, dim))
        self.register_buffer("log_radius", torch.zeros(()))

    @property
    def radius(self) -> Tensor:
        return self.log_radius.exp()

    def fit(self, points: Tensor, seed: int, kmeans_backend: str, alpha: float, n_iter: int) -> None:
        """Mairal's online dictionary learning, from the centres of k-means."""
        size = len(self.atoms)
        generator = seeded(seed)
        radius = torch.linalg.vector_norm(points, dim=1).double().square().mean().sqrt()
        radius = torch.where(radius > 0, radius, 1)
        centers, _ = partition(points, size, seed, kmeans_backend, n_iter=3)
        atoms = F.normalize(centers / radius, dim=1)
        code_products = points.new_zeros(size, size)
        code_point_products = torch.zeros_like(atoms)
        for step in range(n_iter):
            batch = random_rows(points, max(1024, 4 * size), generator) / radius
            indices, coefficients = lasso(batch, atoms, alpha)
            codes = batch.new_zeros(len(batch), size).scatter_add_(1, indices, coefficients)
            # Codes made with the early, poor atoms are soon forgotten.
            retention = (step / (step + 1)) ** 4
            code_products.addmm_(codes.T, codes, beta=retention)
            code_point_products.addmm_(codes.T, batch, beta=retention)
            for atom, energy in enumerate(code_products.diagonal().clamp(min=1e-6)):
                moved = atoms[atom] + (code_point_products[atom] - code_products[atom] @ atoms) / energy
                atoms[atom] = moved / torch.linalg.vector_norm(moved).clamp(min=1)
        self.atoms.copy_(atoms)
        self.log_radius.copy_(radius.log())
