"""What the classifiers of images and of bags share: all that comes after the codes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch.learning.estimator import Array, Seed, as_numpy
from lasc_torch.learning.labels import (
    accuracy_score,
    checked_labels,
    is_multilabel,
    require_comparable_labels,
)
from lasc_torch.learning.nested_params import NestedParams
from lasc_torch.learning.shards import Shards
from lasc_torch.learning.splits import group_numbers
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.problems import Problems, pose_problems
from lasc_torch.tasks.base import check_kind

C_GRID = (0.1, 1.0, 10.0, 100.0)


class Targets(NamedTuple):
    """The checked arguments of `fit` that say what is to be learnt."""

    labels: Array
    sample_weight: Array
    groups: Array
    problems: Problems

    def group_numbers(self) -> Tensor | None:
        """A number for each sample's group, on the device."""
        if self.groups is None:
            return None
        return group_numbers(self.groups, len(self.labels)).to(self.problems.signs.device)


class Classifier(ClassifierMixin, NestedParams):
    """Codes, and a linear SVM on them.

    A subclass writes `transform_batches`, and gives the public methods its own word for the samples.
    """

    classifier: LinearSVM | None
    random_state: Seed
    classifier_: LinearSVM | None
    _takes_bags: bool

    def transform_batches(self, samples: Any, /) -> Iterator[Tensor]:
        """The samples' codes, as the SVM takes them."""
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
        return Targets(labels, sample_weight, groups, problems)

    def _fit_classifier(self, codes: Shards, targets: Targets) -> None:
        assert self.classifier_ is not None
        self.classifier_.fit(codes, targets.labels, targets.sample_weight, groups=targets.groups)

    def _answers(self, method: str, samples: Any) -> Array:
        """What a method of the SVM gives for the samples, with a few codes in memory at a time."""
        svm = fitted_svm(self)
        if method == "predict_proba":
            svm.check_calibrated()
        answer = getattr(svm, method)
        return np.concatenate([as_numpy(answer(codes)) for codes in self.transform_batches(samples)])

    def _accuracy(self, samples: Sequence[Any], labels: Array, sample_weight: Array) -> float:
        labels = checked_labels(labels, len(samples))
        if not is_multilabel(labels):
            require_comparable_labels(labels, self.classes_)
        return accuracy_score(self._answers("predict", samples), labels, self.classes_, sample_weight)


def fitted_svm(model: Classifier) -> LinearSVM:
    """A classifier's last stage. A model that was fitted without labels is refused."""
    check_is_fitted(model, "encoder_")
    if model.classifier_ is None:
        raise NotFittedError("this model was fitted without labels: it can encode, but not classify")
    return model.classifier_
