"""What the classifiers of images and of bags share: all that comes after the codes."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch.data.faults import InputsError
from lasc_torch.learning.copies import is_original
from lasc_torch.learning.estimator import Array, Seed, as_numpy
from lasc_torch.learning.labels import (
    accuracy_score,
    checked_labels,
    is_multilabel,
    require_comparable_labels,
)
from lasc_torch.learning.nested_params import NestedParams
from lasc_torch.learning.splits import group_numbers
from lasc_torch.svm.linear import LinearSVM, Scored
from lasc_torch.svm.problems import Problems, pose_problems
from lasc_torch.svm.small_classes import has_small_classes
from lasc_torch.svm.validation import Codes
from lasc_torch.tasks.base import check_kind

C_GRID = (0.1, 1.0, 10.0, 100.0)


class Survey(NamedTuple):
    """What reading every sample shows."""

    originals: Tensor
    """Each sample's first copy. Blank ones are not copies of each other."""
    blanks: Mapping[int, str]
    """For the row of each sample that has nothing to describe, a message that names it."""

    def set_strays_aside(self, marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """False for the blank rows, which are named, unless they are most of some class of `marks`."""
        is_blank = np.isin(range(len(marks)), list(self.blanks))
        if not is_blank.any() or (2 * marks[is_blank].sum(0) > marks.sum(0)).any():
            return np.ones_like(is_blank)
        message = InputsError.among((), self.blanks, "They are no class, and so are set aside.")
        warnings.warn(str(message), stacklevel=2)
        return ~is_blank


class Targets(NamedTuple):
    """The checked arguments of `fit` that say what is to be learnt."""

    labels: Array
    sample_weight: Array
    groups: Array
    problems: Problems
    """For the choices that come before the SVM. Of copies, only the first has a weight."""
    originals: Tensor

    def group_numbers(self) -> Tensor | None:
        """A number for each sample's group, on the device."""
        if self.groups is None:
            return None
        return group_numbers(self.groups, len(self.labels), self.originals).to(self.problems.signs.device)


class Classifier(ClassifierMixin, NestedParams):
    """Codes, and a linear SVM on them.

    A subclass writes the three methods that raise here, and gives the public methods its own words.

    Attributes:
        labels_blanks_: Whether samples with nothing to describe were a class in `fit`, and so get a label.
    """

    classifier: LinearSVM | None
    random_state: Seed
    classifier_: LinearSVM | None
    labels_blanks_ = False
    _takes_bags: bool

    def _survey(self, samples: Sequence[Any]) -> Survey:
        """Read the samples as `fit` would."""
        raise NotImplementedError

    def _encoded(self, samples: Any) -> tuple[Iterator[Tensor], Any]:
        """The samples' codes as the SVM takes them, and their source, which then knows its `blanks`."""
        raise NotImplementedError

    def _codes_to_label(self, samples: Any) -> Iterator[Tensor]:
        """The samples' codes. Blank samples are refused, at the latest after the last code."""
        raise NotImplementedError

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        return fitted_svm(self).classes_

    def _default_part(self, name: str) -> Any:
        if name == "classifier":
            return LinearSVM(C_GRID, random_state=self.random_state)
        return super()._default_part(name)

    def _start_classifier(
        self,
        n_samples: int,
        labels: Array,
        sample_weight: Array,
        groups: Array,
        device: torch.device,
        **settings: Any,
    ) -> Targets | None:
        """Set a blank `classifier_`, and refuse now whatever its `fit` would after all the encoding."""
        check_kind("classifier", self.classifier, LinearSVM)
        self.classifier_ = None
        if labels is None:
            return None
        svm = self.classifier_ = clone(self._part("classifier")).set_params(**settings)
        svm._check_settings()
        labels = checked_labels(labels, n_samples)
        problems = pose_problems(labels, sample_weight, svm.class_weight, device)
        if svm._cross_validates and groups is not None:
            group_numbers(groups, n_samples)
        return Targets(labels, sample_weight, groups, problems, torch.arange(n_samples, device="cpu"))

    def _after_survey(self, targets: Targets, survey: Survey) -> Targets:
        """Count copies once, and set blank samples aside unless they are a class."""
        is_kept = survey.set_strays_aside(targets.problems.marks())
        self.labels_blanks_ = bool(survey.blanks and is_kept.all())
        problems = targets.problems.counting(is_original(survey.originals) & torch.from_numpy(is_kept))
        weights = targets.sample_weight
        weights = is_kept if weights is None else (np.asarray(as_numpy(weights)).T * is_kept).T
        return targets._replace(sample_weight=weights, problems=problems, originals=survey.originals)

    def _fit_classifier(self, codes: Codes, targets: Targets) -> None:
        assert self.classifier_ is not None
        # An SVM that the user gave stays the one that liblinear would fit.
        if self.classifier is None and has_small_classes(targets.problems):
            # Under a small C such a class has little but the intercept, and validation is too coarse to tell.
            self.classifier_.set_params(C=C_GRID[2:])
            codes = codes._replace(lifts_small_classes=True)
        self.classifier_.fit(codes, targets.labels, targets.sample_weight, groups=targets.groups)

    def _answers(self, method: str, samples: Any) -> Array:
        """What a method of the SVM gives for the samples, with a few codes in memory at a time."""
        svm = fitted_svm(self)
        if method == "predict_proba":
            svm.check_calibrated()
        return getattr(svm, method)(_scored(svm, self._codes_to_label(samples)))

    def _accuracy(self, samples: Sequence[Any], labels: Array, sample_weight: Array) -> float:
        """A blank sample that gets no label is a miss, so that one in a fold does not end a grid search."""
        svm = fitted_svm(self)
        labels = checked_labels(labels, len(samples))
        if not is_multilabel(labels):
            require_comparable_labels(labels, self.classes_)
        blocks, source = self._encoded(samples)
        predicted = svm.predict(_scored(svm, blocks))
        unanswered = [] if self.labels_blanks_ else list(source.blanks())
        return accuracy_score(predicted, labels, self.classes_, sample_weight, unanswered)


def _scored(svm: LinearSVM, blocks: Iterator[Tensor]) -> Scored:
    """The scores come to the host once, at the end, so that a GPU is never waited for between batches."""
    scores = torch.cat([svm._scores_of_rows(codes) for codes in blocks]).cpu()
    if not scores.isfinite().all():
        raise ValueError("some codes hold NaN or infinite values; drop or fill those samples first")
    return Scored(scores)


def fitted_svm(model: Classifier) -> LinearSVM:
    """A classifier's last stage. A model that was fitted without labels is refused."""
    check_is_fitted(model, "encoder_")
    if model.classifier_ is None:
        raise NotFittedError("this model was fitted without labels: it can encode, but not classify")
    return model.classifier_
