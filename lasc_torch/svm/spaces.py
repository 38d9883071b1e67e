"""Where an SVM's weight vectors live: among the features, or in the span of the samples.

A batch of vectors is one tensor with a row for each problem: its coordinates, then its score on
every sample. Both parts are linear in the vector, so the solver adds and scales rows freely.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lasc_torch.learning.shards import Shards


@dataclass
class FeatureSpace:
    """Coordinates are the weights, and last the intercept over `bias`."""

    rows: Shards
    bias: float
    masks: Tensor | None = None
    """For each problem, 1 for the features that it may use and 0 for the rest."""

    @property
    def n_coordinates(self) -> int:
        return self.rows.shape[1] + 1

    @property
    def dtype(self) -> torch.dtype:
        return self.rows.dtype

    def vectors(self, coordinates: Tensor) -> Tensor:
        weights, intercepts = coordinates[:, :-1], coordinates[:, -1:]
        weights = weights if self.masks is None else weights * self.masks
        return torch.cat([weights, intercepts, self.rows.scores(weights).add_(self.bias * intercepts)], 1)

    def combination(self, amounts: Tensor) -> Tensor:
        """The vectors that are these sums of the samples."""
        intercepts = self.bias * amounts.sum(1, keepdim=True)
        return self.vectors(torch.cat([self.rows.combine(amounts), intercepts], 1))

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (a[:, : self.n_coordinates] * b[:, : self.n_coordinates]).sum(1, keepdim=True)

    def select(self, problems: Tensor | slice) -> Self:
        return self if self.masks is None else replace(self, masks=self.masks[problems])

    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        return coordinates[:, :-1], self.bias * coordinates[:, -1]


class SampleSpace:
    """Coordinates are amounts of the samples, and only their Gram matrix is used."""

    def __init__(self, rows: Shards, bias: float) -> None:
        self.rows, self.bias, self.gram = rows, bias, rows.gram().add_(bias**2)
        self.n_coordinates, self.dtype = len(self.gram), self.gram.dtype

    def vectors(self, coordinates: Tensor) -> Tensor:
        return torch.cat([coordinates, coordinates @ self.gram], 1)

    combination = vectors

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (a[:, : self.n_coordinates] * b[:, self.n_coordinates :]).sum(1, keepdim=True)

    def select(self, problems: Tensor | slice) -> Self:
        return self

    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        return self.rows.combine(coordinates), self.bias**2 * coordinates.sum(1).to(self.rows.dtype)


Space = FeatureSpace | SampleSpace


def cheaper_space(rows: Shards, bias: float) -> Space:
    n, dim = rows.shape
    if n * dim <= 2**20:
        rows = Shards([block.double() for block in rows], rows.device)
    return SampleSpace(rows, bias) if dim > n else FeatureSpace(rows, bias)
