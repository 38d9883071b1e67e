"""Where an SVM's weight vectors live: among the features, or in the span of the samples.

A batch of vectors is one tensor with a row for each problem: its coordinates, then its score on
every sample. Both parts are linear in the vector, so the solver adds and scales rows freely.

For the samples (1, 0), (0, 1) and (1, 1), a bias of 1, the weights (2, 3) and an intercept of 1:

    FeatureSpace    [2, 3, 1 | 3, 4, 6]
    SampleSpace     [-2, -1, 4 | 3, 4, 6]     as -2 (1, 0, 1) - (0, 1, 1) + 4 (1, 1, 1) = (2, 3, 1)
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lasc_torch.learning.shards import Shards

_MOST_CG_STEPS = 200
_CG_REDUCTION = 0.25
_CG_QUORUM = 0.7


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, and zero where the denominator is not positive."""
    return torch.where(denominator > 0, numerator / denominator, 0)


class Space(ABC):
    """What the solver needs to know about weight vectors.

    Attributes:
        n_coordinates: How many of a vector's numbers come before its scores.
        dtype: What the solver computes in.
        longest: The largest squared length of a sample, or 0 if the solver need not mind it.
        steepest_first_slope: For the hinge, a bound on the multipliers' slope in the first subproblem.
    """

    n_coordinates: int
    dtype: torch.dtype
    longest = 0.0
    steepest_first_slope = torch.inf

    @abstractmethod
    def vectors(self, coordinates: Tensor) -> Tensor:
        """Append the scores to `(problems, n_coordinates)`."""

    @abstractmethod
    def combination(self, amounts: Tensor) -> Tensor:
        """The vectors that are sums of the samples in these amounts, `(problems, samples)`."""

    @abstractmethod
    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """The inner product of two vectors in each problem, `(problems, 1)`."""

    @abstractmethod
    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """The features' weights `(problems, features)` and the intercepts `(problems,)`."""

    def coordinates(self, vectors: Tensor) -> Tensor:
        """The first part of each vector, `(problems, n_coordinates)`."""
        return vectors[:, : self.n_coordinates]

    def scores(self, vectors: Tensor) -> Tensor:
        """The second part of each vector, `(problems, samples)`."""
        return vectors[:, self.n_coordinates :]

    def select(self, problems: Tensor | slice) -> Self:
        """The space of only these problems."""
        return self

    def newton_gap(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        """A bound on how far the objective is above its minimum, `(problems, 1)`."""
        return self.dot(gradient, gradient).abs() / 2

    def newton_step(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        """Roughly solve `(I + X^T diag(curvature) X) step = -gradient`, by conjugate gradients."""
        step = torch.zeros_like(gradient)
        residual = -gradient
        direction = residual.clone()
        squared_residual = self.dot(residual, residual)
        goal = _CG_REDUCTION**2 * squared_residual
        negligible = 1e-16 * squared_residual
        for _ in range(_MOST_CG_STEPS):
            hessian_product = self.combination(curvature * self.scores(direction)).add_(direction)
            length = ratio(squared_residual, self.dot(direction, hessian_product))
            length = length.where(squared_residual > negligible, 0)
            step.addcmul_(length, direction)
            residual.addcmul_(length, hessian_product, value=-1)
            previous = squared_residual
            squared_residual = self.dot(residual, residual)
            # Waiting for the slowest few would cost every problem a product.
            if (squared_residual <= goal).count_nonzero() >= _CG_QUORUM * len(goal):
                break
            direction.mul_(ratio(squared_residual, previous)).add_(residual)
        return step


@dataclass
class FeatureSpace(Space):
    """Coordinates are the features' weights, and last the weight of a constant feature.

    Attributes:
        rows: The samples.
        bias: The value of the constant feature.
        masks: For each problem, 1 for the features that it may use and 0 for the rest.
    """

    rows: Shards
    bias: float
    masks: Tensor | None = None

    def __post_init__(self) -> None:
        self.n_coordinates = self.rows.shape[1] + 1
        self.dtype = self.rows.dtype

    def vectors(self, coordinates: Tensor) -> Tensor:
        weights = coordinates[:, :-1]
        bias_weights = coordinates[:, -1:]
        if self.masks is not None:
            weights = weights * self.masks
        scores = self.rows.scores(weights).add_(self.bias * bias_weights)
        return torch.cat([weights, bias_weights, scores], 1)

    def combination(self, amounts: Tensor) -> Tensor:
        bias_weights = self.bias * amounts.sum(1, keepdim=True)
        return self.vectors(torch.cat([self.rows.combine(amounts), bias_weights], 1))

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.coordinates(a) * self.coordinates(b)).sum(1, keepdim=True)

    def select(self, problems: Tensor | slice) -> Self:
        return self if self.masks is None else replace(self, masks=self.masks[problems])

    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        return coordinates[:, :-1], self.bias * coordinates[:, -1]


class SampleSpace(Space):
    """Coordinates are amounts of the samples, and only their Gram matrix is used.

    Args:
        rows: The samples.
        bias: The value of a constant feature that is added to them.
        gram: Their Gram matrix, in the dtype that the solver is to use. It is overwritten.
    """

    def __init__(self, rows: Shards, bias: float, gram: Tensor) -> None:
        self.rows = rows
        self.bias = bias
        self.gram = gram.add_(bias**2)
        self.n_coordinates = len(self.gram)
        self.dtype = self.gram.dtype

    def vectors(self, coordinates: Tensor) -> Tensor:
        return torch.cat([coordinates, coordinates @ self.gram], 1)

    def combination(self, amounts: Tensor) -> Tensor:
        return self.vectors(amounts)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.coordinates(a) * self.scores(b)).sum(1, keepdim=True)

    def weights(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        intercepts = self.bias**2 * coordinates.sum(1)
        return self.rows.combine(coordinates), intercepts.to(self.rows.dtype)
