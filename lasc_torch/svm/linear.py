"""The linear SVM as an estimator."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch.learning import splits
from lasc_torch.learning.copies import is_original, originals_of_rows
from lasc_torch.learning.estimator import (
    Array,
    Estimator,
    Seed,
    as_kind_of,
    as_numpy,
    as_tensor,
    fits_afresh,
    generator_from,
    linear_module,
)
from lasc_torch.learning.labels import accuracy_score, checked_labels
from lasc_torch.learning.precision import full_precision
from lasc_torch.learning.shards import Shards
from lasc_torch.svm import calibration, small_classes
from lasc_torch.svm.choice_of_space import choose_space
from lasc_torch.svm.problems import ClassWeight, Problems, pose_problems, winning_classes
from lasc_torch.svm.solver import solve
from lasc_torch.svm.spaces import Space
from lasc_torch.svm.validation import Codes, held_out_masks, out_of_fold_scores

_NOT_CALIBRATED = (
    "this SVM was not calibrated, which takes a cross-validation; "
    "fit it again with probability=True, or with several values of C"
)
# How far the odds of a class may be tilted in training before the probabilities need offsets.
_MOST_TILT_BY_CLASS_WEIGHTS = 1.01
_MOST_TILT_BY_COPIES = 2.01
_MOST_HARMLESS_GAP = 0.01
_MAX_ITER = 1000


def _offers_probabilities(svm: "LinearSVM") -> bool:
    if not (svm._cross_validates or svm.is_calibrated):
        raise AttributeError(_NOT_CALIBRATED)
    return True


class Scored(NamedTuple):
    """Samples of which only the scores have been kept, `(samples, problems)`. They may stand for X."""

    scores: Tensor


class LinearSVM(ClassifierMixin, Estimator):
    """A one-against-all linear SVM with liblinear's objective, all classes solved together.

    When features outnumber samples it works on the Gram matrix. Columns of very unlike scale get a
    slower, exact method. As in liblinear, the intercept is regularised as the weight of a constant feature.

    Args:
        C: The cost of errors. Given several, `fit` picks one by cross-validation, on mean class
            accuracy or, with several labels a sample, on mean average precision.
        loss: `"squared_hinge"` or `"hinge"`.
        tol: Stop once each objective is proven within this share of its minimum.
        max_iter: The most Newton steps. Running out of them warns. It is an error if the default or more
            leave the objective over 1% from its minimum.
        fit_intercept: Whether the scores have an intercept.
        intercept_scaling: The value of that constant feature. A larger one regularises the intercept less.
        class_weight: `"balanced"`, or a factor on C for the samples of each class, in its own problem.
        n_folds: The folds of the cross-validation.
        probability: Cross-validate even with a single C, so that there is a `predict_proba`.
        device: Where to compute: by default on a tensor's own device, and on CUDA when present otherwise.
        random_state: Seeds the folds.

    Attributes:
        coef_: The weights, `(classes, features)`; one row for two classes.
        intercept_: One for each row of `coef_`.
        classes_: The labels, sorted.
        C_: The C that was used.
        cv_scores_: After cross-validation, how well each C did, in rising order of C.
        probability_slopes_: After cross-validation, what multiplies the scores before their softmax.
        probability_offsets_: What is then added, if the classes are uneven or some were favoured.
        favours_classes_: Whether `class_weight` or copies did that, so that `predict` gives such a class
            where another is more probable.

    Example:
        >>> rows = [[-2.0], [-1.5], [-1.0], [1.0], [1.5], [2.0]]
        >>> svm = LinearSVM(C=(0.1, 1.0), n_folds=3).fit(rows, ["low"] * 3 + ["high"] * 3)
        >>> svm.predict([[-3.0], [3.0]]).tolist()
        ['low', 'high']
        >>> svm.predict_proba([[-3.0], [3.0]]).round().tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """

    def __init__(
        self,
        C: float | Sequence[float] = 1.0,
        *,
        loss: str = "squared_hinge",
        tol: float = 1e-3,
        max_iter: int = _MAX_ITER,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: ClassWeight = None,
        n_folds: int = 5,
        probability: bool = False,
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
        self.probability = probability
        self.device = device
        self.random_state = random_state

    @fits_afresh
    def fit(self, X: Array, y: Array, sample_weight: Array = None, *, groups: Array = None) -> Self:
        """Fit the weights, after choosing C if there are several.

        Args:
            X: `(samples, features)`.
            y: A label for each sample. For several labels a sample, a set of them or a list of their
                names for each, or a 0/1 matrix with a column for each label.
            sample_weight: A factor on C for each sample. With several labels it may be a matrix
                `(samples, labels)`, in which 0 leaves a sample out for that label.
            groups: A name for each sample. Cross-validation keeps those that share one in one fold. It
                does so with exact copies of a row too, and counts them once.

        Returns:
            This estimator.
        """
        self._check_settings()
        rows = self._training_rows(X)
        labels = checked_labels(y, rows.shape[0])
        problems = pose_problems(labels, sample_weight, self.class_weight, rows.device)
        space = self._space(rows, problems)

        self.C_ = self._costs[0]
        lifts: Tensor | float = 0.0
        if self._cross_validates:
            codes = X if isinstance(X, Codes) else Codes(rows, originals_of_rows(rows))
            unweighted = pose_problems(labels, sample_weight, None, rows.device)
            judged = unweighted.counting(is_original(codes.originals))
            scores = self._held_out_scores(codes, space, problems, groups)
            self.cv_scores_ = np.array([judged.quality(each) for each in scores])
            best = int(self.cv_scores_.argmax())
            if not problems.multilabel and self.cv_scores_[best] <= 1 / len(problems.classes) + 1e-9:
                # Classes that are too small to validate on would be lost to a small C.
                best = len(scores) - 1 - int(self.cv_scores_[::-1].argmax())
            self.C_ = self._costs[best]
            if codes.lifts_small_classes:
                lifts = small_classes.lifts(scores[best], judged)
                scores[best] += lifts[:, None]
            self._calibrate(scores[best], problems, judged, X)
        weights, intercepts = self._solve(space, problems)
        self.coef_ = as_kind_of(weights, X)
        self.intercept_ = as_kind_of((intercepts + lifts).to(intercepts), X)
        self.classes_ = problems.classes
        self.multilabel_ = problems.multilabel
        return self

    def decision_function(self, X: Array) -> Array:
        """Score each sample.

        Args:
            X: `(samples, features)`.

        Returns:
            `(samples, classes)`, or for two classes the second one's score, `(samples,)`.
        """
        return as_kind_of(self._scores(X).squeeze(1), X)

    def predict(self, X: Array) -> Array:
        """Label each sample.

        Args:
            X: `(samples, features)`.

        Returns:
            `(samples,)`, or with several labels a sample a 0/1 matrix whose columns are `classes_`.
        """
        scores = self._scores(X)
        if self.multilabel_:
            return as_kind_of((scores > 0).long(), X)
        winners = winning_classes(scores.T)
        if isinstance(X, Tensor) and self.classes_.dtype.kind in "biuf":
            return as_kind_of(as_tensor(self.classes_, winners.device)[winners], X)
        return self.classes_[as_numpy(winners)]

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Array) -> Array:
        """Probabilities, calibrated on the scores of the cross-validation.

        It takes several values of C, or `probability=True`. The most probable class is always the
        one that `predict` gives, and a label is predicted just where its probability is above a half.
        The exception is an SVM that favours some classes, by `class_weight` or through many copies of
        their rows: `predict` keeps that favour, and the probabilities leave it out.

        Args:
            X: `(samples, features)`.

        Returns:
            `(samples, classes)` with rows that sum to 1, or `(samples, labels)` with each label's own.
        """
        self.check_calibrated()
        scores = self._scores(X)
        slopes = self._learnt("probability_slopes_", scores)
        has_offsets = hasattr(self, "probability_offsets_")
        offsets = self._learnt("probability_offsets_", scores) if has_offsets else None
        keeps_winners = not (has_offsets and self.favours_classes_)
        return as_kind_of(
            calibration.probabilities(scores.T, slopes, self.multilabel_, offsets, keeps_winners), X
        )

    @property
    def is_calibrated(self) -> bool:
        """Whether it has been fitted in a way that gives probabilities."""
        return hasattr(self, "probability_slopes_")

    def check_calibrated(self) -> None:
        """Raise a `NotFittedError` that names the remedy, unless `predict_proba` will work."""
        check_is_fitted(self)
        if not self.is_calibrated:
            raise NotFittedError(_NOT_CALIBRATED)

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """Measure the accuracy.

        Args:
            X: `(samples, features)`.
            y: The true labels, of the type and form that `fit` had.
            sample_weight: How much each sample counts.

        Returns:
            The share of samples predicted exactly.
        """
        return accuracy_score(self.predict(X), y, self.classes_, sample_weight)

    def to_module(self) -> nn.Linear:
        """Make a frozen float32 layer that gives the scores.

        Returns:
            A layer with one output for each row of `coef_`.
        """
        check_is_fitted(self)
        return linear_module(self.coef_, self.intercept_)

    @full_precision()
    def _scores(self, X: Array) -> Tensor:
        return X.scores if isinstance(X, Scored) else self._scores_of_rows(self._matrix(X))

    def _scores_of_rows(self, rows: Tensor) -> Tensor:
        return torch.addmm(self._learnt("intercept_", rows), rows, self._learnt("coef_", rows).T)

    @property
    def _cross_validates(self) -> bool:
        return bool(self.probability) or np.size(self.C) > 1

    def _check_settings(self) -> None:
        if np.size(self.C) == 0:
            raise ValueError("C must be a positive number, or several; got none")
        for cost in np.atleast_1d(self.C).tolist():
            checks.positive("C", cost)
        checks.one_of("loss", self.loss, ("squared_hinge", "hinge"))
        checks.positive("tol", self.tol)
        checks.positive("intercept_scaling", self.intercept_scaling)
        checks.integer("max_iter", self.max_iter)
        checks.integer("n_folds", self.n_folds, 2, 100)
        if not isinstance(self.class_weight, Mapping):
            checks.one_of("class_weight, unless a dict,", self.class_weight, (None, "balanced"))

    def _training_rows(self, X: Array) -> Shards:
        if isinstance(X, Codes | Shards):
            rows = X.rows if isinstance(X, Codes) else X
            self.n_features_in_ = rows.shape[1]
            return rows
        matrix = self._matrix(X, fitting=True)
        return Shards([matrix], matrix.device)

    @property
    def _costs(self) -> list[float]:
        return sorted(np.atleast_1d(self.C).astype(float).tolist())

    def _space(self, rows: Shards, problems: Problems) -> Space:
        bias = self.intercept_scaling if self.fit_intercept else 0.0
        largest_cost = self._costs[-1] * float(problems.weights.mean())
        return choose_space(rows, bias, largest_cost, self.tol, self.loss == "hinge")

    def _held_out_scores(self, codes: Codes, space: Space, problems: Problems, groups: Array) -> Tensor:
        """Each sample's scores by a model that has not seen its fold, `(costs, problems, samples)`."""
        generator = generator_from(self.random_state)
        fold = splits.folds(problems.class_numbers, self.n_folds, generator, groups, codes.originals)
        held_out = held_out_masks(fold)

        def scores_in(space: Space, masks: Tensor) -> Tensor:
            by_cost = out_of_fold_scores(
                space, problems, self._costs, masks, hinge=self.loss == "hinge", max_iter=self.max_iter
            )
            return torch.stack([by_fold.sum(0) for by_fold in by_cost])

        if codes.made_without is None:
            return scores_in(space, held_out)
        by_fold = [
            scores_in(self._space(codes.made_without(mask), problems), mask[None]) for mask in held_out
        ]
        return torch.stack(by_fold).sum(0)

    def _calibrate(self, scores: Tensor, trained: Problems, judged: Problems, X: Array) -> None:
        """Fit the probabilities to the classes as they are `judged`, however they were `trained`."""
        most_tilt = _MOST_TILT_BY_COPIES if self.class_weight is None else _MOST_TILT_BY_CLASS_WEIGHTS
        is_tilted = bool(((trained.log_odds() - judged.log_odds()).abs() > math.log(most_tilt)).any())
        n_others = 1 if judged.multilabel else len(judged.classes) - 1
        is_uneven = bool(((judged.log_odds() + math.log(n_others)).abs() > math.log(most_tilt)).any())
        # A reducer that has learnt its rows by heart leaves the SVM no sign of which classes are rare.
        self.favours_classes_ = is_tilted or (is_uneven and isinstance(X, Codes) and bool(X.made_without))
        with_offsets = is_tilted or is_uneven
        slopes, offsets = calibration.fit(
            scores, judged.signs, judged.weights, judged.multilabel, with_offsets
        )
        self.probability_slopes_ = as_kind_of(slopes, X)
        if with_offsets:
            self.probability_offsets_ = as_kind_of(offsets, X)

    def _solve(self, space: Space, problems: Problems) -> tuple[Tensor, Tensor]:
        """The weights and the intercepts at `C_`."""
        costs = self.C_ * problems.weights
        hinge = self.loss == "hinge"
        solution = solve(space, problems.signs, costs, hinge=hinge, tol=self.tol, max_iter=self.max_iter)
        gap = float(solution.gaps.max())
        if not gap <= self.tol:
            message = (
                f"LinearSVM stopped after {solution.n_iter} steps, up to {gap:.1e} from its minimum; "
                "raise max_iter or tol, lower C, or scale the features, as StandardScaler does"
            )
            if self.max_iter >= _MAX_ITER and not gap <= _MOST_HARMLESS_GAP:
                raise ValueError(message)
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self.n_iter_ = max(1, solution.n_iter)
        return space.weights(solution.coordinates)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
