"""Feature selection by a genetic algorithm."""

from typing import Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning import splits
from lasc_torch.learning.copies import is_original, originals_of_rows
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh, generator_from
from lasc_torch.learning.shards import Shards
from lasc_torch.reduction.base import Selection
from lasc_torch.reduction.fitness import Fitness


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
        C: The cost of errors in that SVM.
        validation_fraction: The share of each class that fitness is measured on.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Seeds the split and the evolution.

    Attributes:
        support_: True for the features kept, `(features,)`.
        history_: `(n_iter + 1, 3)`: each generation's best and mean fitness, and the best's size.

    Example:
        >>> labels = torch.arange(40) % 2
        >>> rows = torch.rand(40, 4)
        >>> rows[:, 2] += 5 * labels
        >>> bool(GeneticSelector(n_iter=3).fit(rows, labels).support_[2])
        True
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

    @fits_afresh
    def fit(self, X: Array, y: Array, *, groups: Array = None) -> Self:
        """Evolve the subset.

        Args:
            X: `(samples, features)`.
            y: A label for each sample.
            groups: A name for each sample. Those that share one are all held out, or none is. Exact copies
                of a row count once.

        Returns:
            This estimator.
        """
        self._check_settings()
        rows = self._matrix(X, fitting=True, least_rows=2)
        generator = generator_from(self.random_state)
        fitness = self._fitness(rows, y, groups, generator)
        dim = rows.shape[1]
        # Chromosomes stay on the CPU, where they are drawn and remembered.
        masks = torch.rand(self.population, dim, generator=generator, device="cpu") < self.initial_probability
        starts = rows.new_zeros(self.population, len(fitness.signs), dim + 1)
        known_scores: dict[bytes, float] = {}
        history = []
        for generation in range(self.n_iter + 1):
            _give_empty_masks_a_gene(masks, generator)
            scores = _scores(fitness, masks, starts, known_scores)
            best = masks[scores.argmax()]
            history.append([float(scores.max()), float(scores.mean()), int(best.sum())])
            if generation < self.n_iter:
                masks, starts = self._breed(masks, starts, scores, generator)
        self.support_ = as_kind_of(best, X)
        self.history_ = as_kind_of(scores.new_tensor(history), X)
        self.n_iter_ = self.n_iter
        return self

    def _check_settings(self) -> None:
        checks.integer("population", self.population, 2, 10_000)
        checks.integer("n_iter", self.n_iter, 0)
        for name in ("crossover", "mutation", "initial_probability", "validation_fraction"):
            checks.between(name, getattr(self, name))
        checks.one_of("fitness", self.fitness, ("svm", "centroid"))

    def _fitness(self, rows: Tensor, y: Array, groups: Array, generator: torch.Generator) -> Fitness:
        _, labels = self._classes(y, rows)
        originals = originals_of_rows(Shards([rows], rows.device))
        is_kept = is_original(originals)
        numbers = None if groups is None else splits.group_numbers(groups, len(rows), originals)[is_kept]
        if not is_kept.all():
            rows, labels = rows[is_kept], labels[is_kept]
        training = splits.share_of_each_class(labels, 1 - self.validation_fraction, generator, numbers)
        if training.all():
            raise ValueError(
                "every class has one sample or group, which leaves none to validate on; give more"
            )
        cost = checks.positive("C", self.C) if self.fitness == "svm" else None
        return Fitness(rows, labels, training, cost)

    def _breed(
        self, masks: Tensor, starts: Tensor, scores: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """The next generation. SVM weights cross over with their genes, as a warm start.

        Each pair of parents has two children, one with either parent's head. With a cut at 2:

            parents    a a a a    b b b b
            children   a a b b    b b a a
        """
        size, dim = masks.shape
        n_pairs = (size + 1) // 2
        with torch.device("cpu"):
            parents = torch.multinomial(scores + 1e-12, 2 * n_pairs, replacement=True, generator=generator)
            head_parents = parents[:size].clone()
            tail_parents = parents.roll(n_pairs)[:size]
            # The first child is the best chromosome itself, and does not mutate.
            head_parents[0] = tail_parents[0] = scores.argmax()

            cuts = torch.randint(1, max(2, dim), (n_pairs,), generator=generator)
            stays_whole = torch.rand(n_pairs, generator=generator) >= self.crossover
            cuts[stays_whole] = dim + 1
            in_head = torch.arange(dim + 1) < cuts.repeat(2)[:size, None]
            children = torch.where(in_head[:, :dim], masks[head_parents], masks[tail_parents])

            mutates = torch.rand(size - 1, generator=generator) < self.mutation
            mutants = 1 + mutates.nonzero()[:, 0]
            genes = torch.randint(dim, mutants.shape, generator=generator)
            children[mutants, genes] = ~children[mutants, genes]
        in_head = in_head[:, None].to(starts.device)
        return children, torch.where(in_head, starts[head_parents], starts[tail_parents])


def _give_empty_masks_a_gene(masks: Tensor, generator: torch.Generator) -> None:
    empty = (~masks.any(1)).nonzero()[:, 0]
    masks[empty, torch.randint(masks.shape[1], empty.shape, generator=generator, device="cpu")] = True


def _scores(fitness: Fitness, masks: Tensor, starts: Tensor, known_scores: dict[bytes, float]) -> Tensor:
    """Each chromosome's fitness. New ones are added to `known_scores`, and their `starts` are updated."""
    keys = [mask.numpy().tobytes() for mask in masks]
    new_places = {key: place for place, key in enumerate(keys) if key not in known_scores}
    if new_places:
        places = list(new_places.values())
        accuracies, starts[places] = fitness(masks[places].to(starts.device), starts[places])
        known_scores.update(zip(new_places, accuracies.tolist(), strict=True))
    return torch.tensor([known_scores[key] for key in keys], dtype=torch.float64, device="cpu")
