"""What the classifier and the regressor of bags share: all that comes before the codes."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.bags import Bags
from lasc_torch.data.images.image import is_path
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, seed_from
from lasc_torch.learning.nested_params import NestedParams
from lasc_torch.learning.shards import regrouped
from lasc_torch.learning.standardizer import Standardizer
from lasc_torch.pipeline.attributions import attributions
from lasc_torch.pipeline.bag_source import BagSource
from lasc_torch.pipeline.blurring import blurred
from lasc_torch.pipeline.codes import encode
from lasc_torch.pipeline.sampling import Need, Sample
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.ridge import RidgeHead
from lasc_torch.tasks.base import check_kind
from lasc_torch.tasks.classify.base import Survey, Targets
from lasc_torch.tasks.classify.candidates import Loss, choose_encoder, encoder_without_labels

Bag = Any
"""An `(N, D)` array or tensor, or the path of a feature file."""
ManyBags = Iterable[Bag] | Bags

_MOST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_FLOATS = 2**26


class BagModel(NestedParams):
    """Standardised instances, and an encoder of their bags. A subclass keeps these settings."""

    encoder: Encoder | None
    standardize: bool | Standardizer
    max_samples: int | None
    device: Device
    random_state: Seed
    progress: bool
    labels_blanks_ = False
    _takes_bags = True
    _held_out_loss: Loss

    def transform(self, bags: ManyBags) -> Array:
        """Encode bags.

        Args:
            bags: The bags.

        Returns:
            Their codes, `(bags, encoder_.out_features)`: a tensor for tensors, else a NumPy array.
        """
        bags = listed(bags)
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

    def _attributions(self, bag: Bag, head: LinearSVM | RidgeHead) -> Array:
        source = self._source([bag], self.labels_blanks_)
        amounts = attributions(next(source.batches()).bags(), self.encoder_.to(source.device), head)
        return as_kind_of(amounts, _instances_of(bag))

    def _training_source(self, bags: ManyBags) -> BagSource:
        """Check the bags' shapes and the settings, and note the columns."""
        source = BagSource(listed(bags), resolve_device(self.device))
        self._check_settings(source.in_features)
        self.n_features_in_ = source.in_features
        if source.columns is not None:
            self.feature_names_in_ = np.array(source.columns, object)
        return source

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
                self._held_out_loss,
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
            listed(bags), resolve_device(self.device), self.n_features_in_, columns, takes_empty
        )
        return self._standardized(source)


def listed(bags: ManyBags) -> Any:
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
