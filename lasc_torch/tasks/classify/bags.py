"""Bags of features to labels in one estimator."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.bags import Bags
from lasc_torch.data.images.image import is_path
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh, seed_from
from lasc_torch.learning.shards import regrouped
from lasc_torch.learning.standardizer import Standardizer
from lasc_torch.pipeline.attributions import attributions
from lasc_torch.pipeline.bag_source import BagSource
from lasc_torch.pipeline.blurring import blurred, classes_own_entries
from lasc_torch.pipeline.codes import encode, stored_codes
from lasc_torch.pipeline.sampling import Need, Sample
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.validation import Codes
from lasc_torch.tasks.base import check_kind
from lasc_torch.tasks.classify.base import Classifier, Survey, Targets, fitted_svm
from lasc_torch.tasks.classify.candidates import choose_encoder, encoder_without_labels

Bag = Any
"""An `(N, D)` array or tensor, or the path of a feature file."""
ManyBags = Iterable[Bag] | Bags

_MOST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_FLOATS = 2**26


class BagClassifier(Classifier):
    """Multiple-instance learning: one label for a bag of feature vectors, such as the patches of a slide.

    It standardises the instances, encodes each bag as one vector, and fits a linear SVM. A bag is an
    `(N, D)` array or tensor, or the path of a `.npy`, `.npz`, `.safetensors`, `.pt`, `.h5` or `.csv` file.
    Files are read one at a time, so memory does not grow with the number of instances. Named
    columns are matched by name. An empty bag gets no label, unless empty bags were a class in `fit`.

    Args:
        encoder: By default, the best of some small LASC and Fisher vector encoders, by validation
            within the training bags. One that is given is used as it is, and if fitted keeps its dictionary.
        classifier: By default a `LinearSVM` that picks C by cross-validation.
        standardize: Whether to put the columns on one scale first. With a fitted `encoder`, give False
            if that was fitted on raw instances, or else the `standardizer_` of the model it came from.
        max_samples: The most instances that the scales and the dictionary are fitted on. By default
            100,000, or as many as fill 256 MB.
        device: CUDA by default, when present.
        random_state: Seeds every random choice.
        progress: Show progress bars on standard error.

    Attributes:
        standardizer_: What is applied to the instances before `encoder_`, or None.
        encoder_: The fitted encoder.
        validation_losses_: Each candidate encoder's loss on held-out bags, by name: 0 is perfect.
            It is empty if there was no choice to make.
        classifier_: The fitted copy of `classifier`, or None after a fit without labels.
        classes_: The labels, sorted.
        n_features_in_: The instances' dimension, D.
        feature_names_in_: Their columns' names, if the bags were data frames or tables with titles.
        labels_blanks_: Whether empty bags were most of some class, and so get a label.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> bags = [rng.normal(size=(20, 5)) for _ in range(40)]
        >>> for bag in bags[::2]:
        ...     bag[7] += 6
        >>> model = BagClassifier().fit(bags[:36], ["sick", "well"] * 18)
        >>> model.predict(bags[36:]).tolist()
        ['sick', 'well', 'sick', 'well']
        >>> model.attributions(bags[36]).shape
        (20, 2)
    """

    _takes_bags = True

    def __init__(
        self,
        encoder: Encoder | None = None,
        classifier: LinearSVM | None = None,
        *,
        standardize: bool | Standardizer = True,
        max_samples: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.standardize = standardize
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @fits_afresh
    def fit(
        self, bags: ManyBags, labels: Array = None, sample_weight: Array = None, *, groups: Array = None
    ) -> Self:
        """Fit every stage. If that fails, an earlier fit stays as it was.

        Args:
            bags: The training bags.
            labels: One for each bag, or several in any form that `LinearSVM.fit` takes. With none, all
                but the classifier is fitted, which is enough to `transform`.
            sample_weight: A factor on each bag's cost in the SVM.
            groups: A name for each bag, such as its patient. Validation keeps a group's bags together.
                It finds exact copies by itself, and counts them once.

        Returns:
            This model.
        """
        source = BagSource(_listed(bags), resolve_device(self.device))
        self._check_settings(source.in_features)
        self.n_features_in_ = source.in_features
        if source.columns is not None:
            self.feature_names_in_ = np.array(source.columns, object)
        targets = self._start_classifier(
            len(source), labels, sample_weight, groups, source.device, probability=True
        )
        if targets is None:
            self._fit_encoder(source, None)
            return self
        targets = self._after_survey(targets, Survey(source.originals(), source.blanks()))
        may_blur = self.encoder is None or not self.encoder.is_fitted
        for blur in (False, True):
            self._fit_encoder(source, targets, blur)
            with stored_codes(self.encoder_, self._standardized(source), self.progress) as codes:
                if blur or not (may_blur and classes_own_entries(self.encoder_, codes, targets.problems)):
                    self._fit_classifier(Codes(codes, targets.originals), targets)
                    break
        return self

    def predict(self, bags: ManyBags) -> Array:
        """Label bags.

        Args:
            bags: Any number of bags.

        Returns:
            A NumPy array of a label for each; with several labels a bag, a 0/1 matrix `(bags, classes)`.
        """
        return self._answers("predict", bags)

    def predict_proba(self, bags: ManyBags) -> Array:
        """Give calibrated probabilities, which agree with `predict` unless the SVM favours some classes.

        Args:
            bags: Any number of bags.

        Returns:
            A NumPy array, `(bags, classes)`.
        """
        return self._answers("predict_proba", bags)

    def decision_function(self, bags: ManyBags) -> Array:
        """Score bags for each class.

        Args:
            bags: Any number of bags.

        Returns:
            The SVM's scores as a NumPy array, `(bags, classes)`; for two classes the second's, `(bags,)`.
        """
        return self._answers("decision_function", bags)

    def score(self, bags: ManyBags, labels: Array, sample_weight: Array = None) -> float:
        """Measure the accuracy.

        Args:
            bags: Any number of bags.
            labels: Their true labels, of the type that `fit` had.
            sample_weight: How much each bag counts.

        Returns:
            The share of bags predicted exactly. An empty one that gets no label is a miss.
        """
        return self._accuracy(_listed(bags), labels, sample_weight)

    def attributions(self, bag: Bag) -> Array:
        """Say which instances of a bag speak for each class.

        Args:
            bag: One bag of N instances.

        Returns:
            What each class's score would lose, to first order, without each instance, `(N, classes)`:
            a tensor for a tensor, else a NumPy array.
        """
        classifier = fitted_svm(self)
        source = self._source([bag], self.labels_blanks_)
        amounts = attributions(next(source.batches()).bags(), self.encoder_.to(source.device), classifier)
        return as_kind_of(amounts, _instances_of(bag))

    def transform(self, bags: ManyBags) -> Array:
        """Encode bags.

        Args:
            bags: The bags.

        Returns:
            Their codes, `(bags, encoder_.out_features)`: a tensor for tensors, else a NumPy array.
        """
        bags = _listed(bags)
        codes = next(regrouped(self.transform_batches(bags), len(bags)))
        return as_kind_of(codes, _instances_of(bags[0]))

    def transform_batches(self, bags: ManyBags) -> Iterator[Tensor]:
        """Encode any number of bags in bounded memory.

        Args:
            bags: The bags. All their shapes are checked before the first is encoded.

        Returns:
            Their codes in order, as `(a few bags, encoder_.out_features)` tensors on the device.
        """
        return self._encoded(bags)[0]

    def _encoded(self, samples: ManyBags, takes_empty: bool = True) -> tuple[Iterator[Tensor], BagSource]:
        source = self._source(samples, takes_empty)
        return encode(self.encoder_, source, self.progress), source

    def _codes_to_label(self, samples: ManyBags) -> Iterator[Tensor]:
        return self._encoded(samples, self.labels_blanks_)[0]

    def _survey(self, samples: Sequence[Bag]) -> Survey:
        source = BagSource(samples, resolve_device(self.device))
        return Survey(source.originals(), source.blanks())

    def _check_settings(self, dim: int) -> None:
        check_kind("encoder", self.encoder, Encoder)
        if isinstance(self.standardize, Standardizer):
            _require_dimension(dim, len(self.standardize.means), "the standardizer")
        else:
            checks.one_of("standardize, unless a model's standardizer_,", self.standardize, (True, False))
        if self.encoder is None:
            return
        _require_dimension(dim, self.encoder.in_features, "the encoder")
        if self.encoder.is_fitted and self._fits_standardizer:
            raise ValueError(
                "the encoder is already fitted, so the instances must keep the scale that it knows; give "
                "standardize=False if it saw raw instances, or the standardizer_ of the model it came from"
            )

    @property
    def _fits_standardizer(self) -> bool:
        return not isinstance(self.standardize, Standardizer) and bool(self.standardize)

    def _fit_encoder(self, source: BagSource, targets: Targets | None, blur: bool = False) -> None:
        """Set `standardizer_`, `encoder_` and `validation_losses_`."""
        self.standardizer_ = self.standardize if isinstance(self.standardize, Standardizer) else None
        self.validation_losses_: dict[str, float] = {}
        if self.encoder is not None and self.encoder.is_fitted:
            self.encoder_: Encoder = copy.deepcopy(self.encoder)
            return

        seed = seed_from(self.random_state)
        instances = self._sample(source, seed)
        if self._fits_standardizer:
            self.standardizer_ = Standardizer.fitted_on(instances)
        if self.standardizer_ is not None:
            instances = self.standardizer_.to(source.device)(instances)
        if blur:
            instances = blurred(instances, seed)

        if self.encoder is not None:
            blank = copy.deepcopy(self.encoder).to(source.device)
            self.encoder_ = blank.fit(instances, seed=seed, max_samples=max(len(instances), blank.size))
        elif targets is None:
            self.encoder_ = encoder_without_labels(instances, seed)
        else:
            self.encoder_, self.validation_losses_ = choose_encoder(
                instances,
                self._standardized(source),
                targets.problems,
                targets.group_numbers(),
                seed,
                self.progress,
            )

    def _sample(self, source: BagSource, seed: int) -> Tensor:
        """Raw instances, drawn as evenly from the bags as their lengths allow, `(N, D)`."""
        if not any(source.lengths()):
            raise ValueError("every bag is empty; give bags that hold instances")
        size = self.max_samples
        if size is None:
            size = min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_FLOATS // source.in_features)
        sample = Sample.plan(source, [Need(checks.integer("max_samples", size))], seed)
        return torch.cat([rows for [rows] in sample.draw(self.progress)])

    def _standardized(self, source: BagSource) -> BagSource:
        if self.standardizer_ is None:
            return source
        return source.transformed(self.standardizer_.to(source.device))

    def _source(self, bags: ManyBags, takes_empty: bool) -> BagSource:
        check_is_fitted(self, "encoder_")
        columns = getattr(self, "feature_names_in_", None)
        source = BagSource(
            _listed(bags), resolve_device(self.device), self.n_features_in_, columns, takes_empty
        )
        return self._standardized(source)


def _listed(bags: ManyBags) -> Any:
    if is_path(bags):
        what = "folder; list the files in it" if os.path.isdir(str(bags)) else "path; put it in a list"
        raise TypeError(f"expected a list of bags, and got one {what}")
    if getattr(bags, "ndim", None) == 2:
        raise TypeError("expected a list of bags, and got one (N, D) matrix; put it in a list")
    if isinstance(bags, Bags):
        return bags
    # A generator or a data set may fill one buffer again for each bag.
    return list(bags) if isinstance(bags, list | tuple | np.ndarray | Tensor) else list(map(_own_copy, bags))


def _own_copy(bag: Bag) -> Bag:
    if isinstance(bag, Bags):
        return bag._with(bag.values.detach().clone(), torch.clone)
    if isinstance(bag, Tensor):
        return bag.detach().clone()
    # Bags that lie in a file, mapped or in HDF5, stay there.
    return bag if is_path(bag) or isinstance(bag, np.memmap) or hasattr(bag, "file") else copy.deepcopy(bag)


def _instances_of(bag: Bag) -> Array:
    return bag.values if isinstance(bag, Bags) else bag


def _require_dimension(dim: int, expected: int, owner: str) -> None:
    if dim != expected:
        raise ValueError(
            f"the instances have {dim} features but {owner} takes {expected}; a bag is (instances, features)"
        )
