"""How the genetic algorithm scores subsets of the features."""

import torch
from torch import Tensor

from lasc_torch.dictionary.kmeans import cluster_means
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.choice_of_space import choose_space, suits_plain_feature_space
from lasc_torch.svm.problems import one_against_all, winning_classes
from lasc_torch.svm.solver import Solution, solve
from lasc_torch.svm.spaces import FeatureSpace, Space

# The gap overstates the error, and accuracy settles long before the objective does.
_TOL = 0.05
_MOST_STEPS = 100


class Fitness:
    """Scores a whole generation at once, by accuracy on the rows that are held out.

    Args:
        rows: `(samples, features)`.
        labels: Their classes, `(samples,)`.
        training: True for the rows that the classifier is fitted on, and false for those held out.
        C: The SVM's cost. With None the classifier is the nearest class mean, which needs no training.
    """

    def __init__(self, rows: Tensor, labels: Tensor, training: Tensor, C: float | None) -> None:
        self.C = C
        self.rows = rows[training]
        self.held_rows = rows[~training]
        self.held_labels = labels[~training]
        n_classes = int(labels.max()) + 1
        self.signs = one_against_all(labels[training], n_classes).to(rows.dtype)
        if C is None:
            means = cluster_means(self.rows, labels[training], rows.new_zeros(n_classes, rows.shape[1]))
            # Distances are expanded into products, which cancel badly far from the origin.
            origin = means.median(0).values
            self.means = means - origin
            self.held_rows -= origin
        else:
            self.solves_together = suits_plain_feature_space(Shards([self.rows], rows.device), C)

    def __call__(self, masks: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Score chromosomes.

        Args:
            masks: True for the features that each may use, `(chromosomes, features)`.
            starts: The SVM weights that each starts from, `(chromosomes, problems, features + 1)`.

        Returns:
            The accuracies, `(chromosomes,)`, and the weights for their children to start from.
        """
        if self.C is None:
            weights = masks[:, None] * self.means
            scores = weights @ self.held_rows.T - (weights * self.means).sum(2, keepdim=True) / 2
        elif self.solves_together:
            starts = self._solve_together(masks, starts, self.C)
            scores = starts[:, :, :-1] @ self.held_rows.T + starts[:, :, -1:]
        else:
            scores = torch.stack([self._scores_of_one(mask, self.C) for mask in masks])
        is_right = winning_classes(scores) == self.held_labels
        return is_right.double().mean(1), starts

    def _solve_together(self, masks: Tensor, starts: Tensor, cost: float) -> Tensor:
        problem_masks = masks.to(self.rows.dtype).repeat_interleave(len(self.signs), 0)
        space = FeatureSpace(Shards([self.rows], self.rows.device), 1.0, problem_masks)
        solution = _solve(space, self.signs.repeat(len(masks), 1), cost, starts.flatten(0, 1))
        return solution.coordinates.view_as(starts)

    def _scores_of_one(self, mask: Tensor, cost: float) -> Tensor:
        """For columns of unlike scale, where each subset needs a space of its own."""
        space = choose_space(Shards([self.rows[:, mask]], self.rows.device), 1.0, cost, _TOL)
        weights, intercepts = space.weights(_solve(space, self.signs, cost).coordinates)
        return weights.double() @ self.held_rows[:, mask].double().T + intercepts[:, None]


def _solve(space: Space, signs: Tensor, cost: float, start: Tensor | None = None) -> Solution:
    costs = signs.new_full((), cost).expand_as(signs)
    return solve(space, signs, costs, start, tol=_TOL, max_iter=_MOST_STEPS)
