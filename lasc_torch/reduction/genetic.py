"""Feature selection by a genetic algorithm."""

from typing import Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.dictionary.kmeans import cluster_means
from lasc_torch.learning import splits
from lasc_torch.learning.estimator import Array, Seed, generator_from, like
from lasc_torch.learning.shards import Shards
from lasc_torch.reduction.base import Selection
from lasc_torch.svm.problems import one_against_all, winning_classes
from lasc_torch.svm.solver import solve
from lasc_torch.svm.spaces import FeatureSpace

# The gap overstates the error, and accuracy settles long before the objective does.
_FITNESS_TOL = 0.05


class Fitness:
    """Scores a whole generation at once, by accuracy on the rows that are not `training`.

    A chromosome comes with its SVM's coordinates, `(problems, features + 1)`, to start from.
    """

    def __init__(self, rows: Tensor, labels: Tensor, training: Tensor, C: float | None) -> None:
        """With `C=None` the classifier is the nearest class mean, which needs no training."""
        self.rows, self.labels, self.C = rows[training], labels[training], C
        self.held_rows, self.held_labels = rows[~training], labels[~training]
        n_classes = int(labels.max()) + 1
        self.signs = one_against_all(self.labels, n_classes).to(rows.dtype)
        self.means = cluster_means(self.rows, self.labels, rows.new_zeros(n_classes, rows.shape[1]))

    def __call__(self, masks: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        masks = masks.to(self.rows.dtype)
        if self.C is None:
            origin = self.means.mean(0)
            weights = masks[:, None] * (self.means - origin)
            intercepts = -(weights * (self.means + origin)).sum(2, keepdim=True) / 2
        else:
            space = FeatureSpace(
                Shards([self.rows], self.rows.device), 1.0, masks.repeat_interleave(len(self.signs), 0)
            )
            signs = self.signs.repeat(len(masks), 1)
            costs = signs.new_full((), self.C).expand_as(signs)
            solution = solve(space, signs, costs, start.flatten(0, 1), tol=_FITNESS_TOL, max_iter=100)
            start = solution.coordinates.view_as(start)
            weights, intercepts = start[:, :, :-1], start[:, :, -1:]
        predicted = winning_classes(weights @ self.held_rows.T + intercepts)
        return (predicted == self.held_labels).double().mean(1), start


class GeneticSelector(Selection):
    """Evolve subsets of the features, scored on a validation part of the training rows.

    Parents are drawn in proportion to fitness, and the best chromosome always survives. A
    chromosome is scored once, however often it recurs.

    Args:
        population: Chromosomes in a generation.
        n_iter: Generations after the first.
        crossover: The probability that two parents swap tails at a random point.
        mutation: The probability that a child has one random gene flipped.
        initial_probability: The probability that a first chromosome holds a given feature.
        fitness: The accuracy of a linear `"svm"`, or of the nearest `"centroid"`, which is far cheaper.
        C: That SVM's.

    Attributes:
        support_: True for the features kept.
        history_: `(n_iter + 1, 3)`: each generation's best and mean fitness, and the best's size.
    """

    needs_labels = True

    def __init__(
        self,
        population: int = 10,
        n_iter: int = 100,
        *,
        crossover: float = 0.6,
        mutation: float = 0.05,
        initial_probability: float = 0.5,
        fitness: str = "svm",
        C: float = 1.0,
        validation_fraction: float = 0.25,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.population = population
        self.n_iter = n_iter
        self.crossover = crossover
        self.mutation = mutation
        self.initial_probability = initial_probability
        self.fitness = fitness
        self.C = C
        self.validation_fraction = validation_fraction
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: Array) -> Self:
        size = checks.integer("population", self.population, 2, 10_000)
        for name in ("crossover", "mutation", "initial_probability", "validation_fraction"):
            checks.between(name, getattr(self, name))
        by_svm = checks.one_of("fitness", self.fitness, ("svm", "centroid")) == "svm"
        rows, generator = (self._matrix(X, fitting=True, least_rows=2), generator_from(self.random_state))
        labels, dim = self._classes(y, rows)[1], rows.shape[1]
        training = splits.share_of_each_class(labels, 1 - self.validation_fraction, generator)
        if training.all():
            raise ValueError("every class has one sample, which leaves none to validate on; give more")
        fitness = Fitness(rows, labels, training, checks.positive("C", self.C) if by_svm else None)
        masks = torch.rand(size, dim, generator=generator, device="cpu") < self.initial_probability
        starts = rows.new_zeros(size, len(fitness.signs), dim + 1)
        known: dict[bytes, float] = {}
        history, scores = [], torch.zeros(size, device="cpu")
        for generation in range(checks.integer("n_iter", self.n_iter, 0) + 1):
            if generation:
                masks, starts = self._breed(masks, starts, scores, generator)
            empty = (~masks.any(1)).nonzero()[:, 0]
            masks[empty, torch.randint(dim, empty.shape, generator=generator, device="cpu")] = True
            keys = [mask.numpy().tobytes() for mask in masks]
            if new := list({key: i for i, key in enumerate(keys) if key not in known}.values()):
                accuracies, starts[new] = fitness(masks[new].to(rows.device), starts[new])
                known |= zip((keys[i] for i in new), accuracies.tolist(), strict=True)
            scores = torch.tensor([known[key] for key in keys], dtype=torch.float64, device="cpu")
            history.append([float(scores.max()), float(scores.mean()), int(masks[scores.argmax()].sum())])
        self.support_ = like(masks[scores.argmax()], X)
        self.history_, self.n_iter_ = like(scores.new_tensor(history), X), self.n_iter
        return self

    def _breed(
        self, masks: Tensor, starts: Tensor, scores: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """The next generation. SVM weights cross over with their genes, as a warm start."""
        (size, dim), n_pairs = masks.shape, (len(masks) + 1) // 2
        with torch.device("cpu"):
            parents = torch.multinomial(scores + 1e-12, 2 * n_pairs, True, generator=generator)
            cuts = torch.randint(1, max(2, dim), (n_pairs,), generator=generator)
            cuts[torch.rand(n_pairs, generator=generator) >= self.crossover] = dim + 1
            heads = torch.arange(dim + 1) < cuts.repeat(2)[:size, None]
            first, second = parents[:size].clone(), parents.roll(n_pairs)[:size]
            first[0] = second[0] = scores.argmax()
            children = torch.where(heads[:, :dim], masks[first], masks[second])
            mutants = (torch.rand(size - 1, generator=generator) < self.mutation).nonzero()[:, 0] + 1
            children[mutants, torch.randint(dim, mutants.shape, generator=generator)] ^= True
        return children, torch.where(heads[:, None].to(starts.device), starts[first], starts[second])
