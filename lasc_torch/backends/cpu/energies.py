"""Squared lengths in the chosen subspaces."""

from torch import Tensor

from lasc_torch.backends.cpu import native
from lasc_torch.backends.cpu.memory import empty


def energies(
    values: Tensor, indices: Tensor, centers: Tensor, bases: Tensor, residual: bool, precision: str
) -> Tensor:
    out = empty(*indices.shape)
    native.run("energies", values, indices, centers, bases, residual, precision == "int8", out)
    return out
