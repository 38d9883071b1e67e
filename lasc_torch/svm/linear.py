"""The linear SVM as an estimator."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning import metrics, splits
from lasc_torch.learning.estimator import (
    Array,
    Estimator,
    Seed,
    as_numpy,
    as_tensor,
    class_numbers,
    generator_from,
    like,
    linear_module,
)
from lasc_torch.learning.shards import Shards
from lasc_torch.svm.solver import solve
from lasc_torch.svm.spaces import Space, cheaper_space

_SEARCH_TOL = 1e-2


def checked_labels(y: Array, n_samples: int) -> Any:
    """A vector of labels, or a 0/1 matrix with a column for each label."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    y = check_array(as_numpy(y), ensure_2d=False, dtype=None, input_name="y")
    if len(y) != n_samples:
        raise ValueError(f"there are {len(y)} labels for {n_samples} samples; give one for each")
    if y.ndim == 1 or y.shape[1] == 1:
        check_classification_targets(y := column_or_1d(y, warn=True))
    elif not np.isin(y, (0, 1)).all():
        raise ValueError("a matrix of labels must hold only 0 and 1, a column for each label")
    return y


def one_against_all(classes: Tensor, n_classes: int) -> Tensor:
    """Signs, `(problems, samples)`. Two classes make one problem, in which the second is positive."""
    positives = torch.arange(int(n_classes == 2), n_classes, device=classes.device)
    return torch.where(classes == positives[:, None], 1.0, -1.0)


def winning_classes(scores: Tensor) -> Tensor:
    """From scores `(..., problems, samples)` to class numbers."""
    return (scores[..., 0, :] > 0).long() if scores.shape[-2] == 1 else scores.argmax(-2)


class LinearSVM(ClassifierMixin, Estimator):
    """A one-against-all linear SVM with liblinear's objective, all classes solved together.

    When features outnumber samples it works on the Gram matrix. As in liblinear, the intercept is
    regularised as the weight of a constant feature.

    Args:
        C: The cost of errors. Given several, `fit` picks one by cross-validation, on mean class
            accuracy or, with several labels a sample, on mean average precision.
        loss: `"squared_hinge"` or `"hinge"`.
        tol: Stop once each objective is proven within this share of its minimum.
        max_iter: Newton steps. Running out of them warns.
        class_weight: `"balanced"`, or a factor on C for the samples of each class, in its own problem.
        n_folds: Of that cross-validation.

    Attributes:
        coef_: `(classes, features)`; one row for two classes.
        intercept_: One for each row of `coef_`.
        C_: The C that was used.
    """

    def __init__(
        self,
        C: float | Sequence[float] = 1.0,
        *,
        loss: str = "squared_hinge",
        tol: float = 1e-3,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: Mapping[Any, float] | str | None = None,
        n_folds: int = 5,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.C = C
        self.loss = loss
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.n_folds = n_folds
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: Array, sample_weight: Array = None) -> Self:
        """Fit to labels `y`, or to a 0/1 matrix with a column for each label.

        With such a matrix `sample_weight` may be one too: 0 leaves a sample out for that label.
        """
        self._check_settings()
        if isinstance(X, Shards):
            rows, self.n_features_in_ = X, X.shape[1]
        else:
            rows = Shards([matrix := self._matrix(X, fitting=True)], matrix.device)
        y = checked_labels(y, rows.shape[0])
        self.multilabel_ = y.ndim == 2
        if self.multilabel_:
            self.classes_, signs = np.arange(y.shape[1]), as_tensor(2.0 * y.T - 1, rows.device)
            classes = signs.argmax(0)
        else:
            self.classes_, classes = class_numbers(y, rows.device)
            signs = one_against_all(classes, len(self.classes_))
        weights = self._weights(signs, sample_weight)
        space = cheaper_space(rows, self.intercept_scaling if self.fit_intercept else 0.0)
        self.C_ = self._choose_cost(space, signs, weights, classes)
        solution = solve(space, signs, self.C_ * weights, tol=self.tol, **self._solver_options)
        if not (gap := float(solution.gaps.max())) <= self.tol:
            warnings.warn(
                f"LinearSVM stopped after {solution.n_iter} steps, up to {gap:.1e} from its minimum; "
                "raise max_iter or tol, lower C, or scale the features",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.coef_, self.intercept_ = (like(t, X) for t in space.weights(solution.coordinates))
        self.n_iter_ = max(1, solution.n_iter)
        return self

    def decision_function(self, X: Array) -> Array:
        """Scores `(samples, classes)`, or for two classes the second's, `(samples,)`."""
        return like(self._scores(X).squeeze(1), X)

    def predict(self, X: Array) -> Array:
        scores = self._scores(X)
        if self.multilabel_:
            return like((scores > 0).long(), X)
        winners = winning_classes(scores.T)
        if isinstance(X, Tensor) and self.classes_.dtype.kind in "biuf":
            return like(as_tensor(self.classes_, winners.device)[winners], X)
        return self.classes_[as_numpy(winners)]

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """The share of samples predicted exactly."""
        predicted = as_numpy(self.predict(X))
        right = (predicted == checked_labels(y, len(predicted))).reshape(len(predicted), -1).all(1)
        return float(np.average(right, weights=as_numpy(sample_weight)))

    def to_module(self) -> nn.Linear:
        """A frozen layer that gives the scores, one column for each row of `coef_`."""
        check_is_fitted(self)
        return linear_module(self.coef_, self.intercept_)

    def _scores(self, X: Array) -> Tensor:
        rows = self._matrix(X)
        return torch.addmm(self._learnt("intercept_", rows), rows, self._learnt("coef_", rows).T)

    def _check_settings(self) -> None:
        for cost in np.atleast_1d(self.C).tolist() or [None]:
            checks.positive("C", cost)
        checks.one_of("loss", self.loss, ("squared_hinge", "hinge"))
        checks.positive("tol", self.tol)
        checks.positive("intercept_scaling", self.intercept_scaling)
        checks.integer("max_iter", self.max_iter)
        checks.integer("n_folds", self.n_folds, 2, 100)
        if not isinstance(self.class_weight, Mapping):
            checks.one_of("class_weight, unless a dict,", self.class_weight, (None, "balanced"))

    @property
    def _solver_options(self) -> dict[str, Any]:
        return {"hinge": self.loss == "hinge", "max_iter": self.max_iter}

    def _weights(self, signs: Tensor, sample_weight: Array) -> Tensor:
        """What multiplies C, `(problems, samples)`."""
        weights = torch.ones_like(signs[0], dtype=torch.float64)
        if sample_weight is not None:
            weights = as_tensor(np.asarray(as_numpy(sample_weight), float), signs.device)
            if weights.shape not in [signs.shape[1:], *[signs.T.shape] * self.multilabel_]:
                raise ValueError(f"sample_weight has shape {tuple(weights.shape)}; give one for each sample")
            if not (weights.isfinite().all() and (weights >= 0).all() and weights.any()):
                raise ValueError("sample weights must be finite, not negative, and not all zero")
        weights, positive = weights.t().expand(signs.shape), signs > 0
        if self.class_weight is None:
            return weights
        two_sided = self.multilabel_ or len(signs) == 1
        if isinstance(self.class_weight, Mapping):
            names = self.classes_.tolist()
            if unknown := [name for name in self.class_weight if name not in names]:
                raise ValueError(f"class_weight names {unknown}, which are not among the labels")
            given = [checks.between("a class weight", self.class_weight.get(n, 1), 0, 1e30) for n in names]
            factors = weights.new_tensor(given)[:, None]
            own, others = (factors[1:], factors[:1]) if len(signs) < len(names) else (factors, 1.0)
        else:
            even = weights.sum(1, keepdim=True) / (2 if two_sided else len(signs))
            own, rest = (even / (weights * side).sum(1, keepdim=True) for side in (positive, ~positive))
            others = rest if two_sided else 1.0
        return (weights * torch.where(positive, own, others)).nan_to_num(0)

    def _choose_cost(self, space: Space, signs: Tensor, weights: Tensor, classes: Tensor) -> float:
        """A fold is the same problem with some costs at zero, so all folds are solved together."""
        costs = sorted(np.atleast_1d(self.C).astype(float).tolist())
        if len(costs) == 1:
            return float(costs[0])
        fold = splits.folds(classes, self.n_folds, generator_from(self.random_state))
        held_out = (fold == torch.arange(self.n_folds, device=fold.device)[:, None])[:, None]
        all_signs, all_weights = signs.repeat(self.n_folds, 1), (weights * ~held_out).flatten(0, 1)
        start, results = None, []
        for cost in costs:
            start, scores, _, _ = solve(
                space, all_signs, cost * all_weights, start, tol=_SEARCH_TOL, **self._solver_options
            )
            scores = (scores.unflatten(0, (self.n_folds, -1)) * held_out).sum(0)
            if self.multilabel_:
                results.append(metrics.mean_average_precision(scores, signs > 0, weights > 0))
            else:
                counted = weights.any(0)
                pairs = classes[counted], winning_classes(scores)[counted]
                counts = metrics.confusion(*pairs, len(self.classes_))
                results.append(metrics.accuracies(counts)["mean_class_accuracy"])
        self.cv_scores_ = np.array(results)
        return float(costs[int(np.argmax(results))])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
