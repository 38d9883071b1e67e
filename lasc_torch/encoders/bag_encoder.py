"""Any encoder as a step of a scikit-learn `Pipeline`."""

import copy
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.bags import Bags, as_tensor, single_bags
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.columns import column_names, column_order
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, seed_from
from lasc_torch.learning.nested_params import NestedParams


class BagEncoder(TransformerMixin, NestedParams):
    """Fits a copy of `encoder` and turns each bag, a sample, into a row.

    A grid search reaches the encoder's settings as `encoder__n_subspaces` and the like.

    Args:
        encoder: Any encoder. The original stays as it is.
        keep_dictionary: Use the dictionary that `encoder` already has, where `fit` would learn a new one.
        max_samples: The most descriptors that the dictionary is fitted on.
        device: Where to compute: by default a tensor's own device, and CUDA when present for arrays.
        random_state: The seed of the sample and of k-means.

    Attributes:
        encoder_: The fitted copy.
        feature_names_in_: The columns' names, if the bags were data frames. Later ones are matched by name.

    Example:
        >>> import lasc_torch as lt
        >>> bags = [np.random.default_rng(n).normal(size=(n, 8)) for n in (20, 35, 50)]
        >>> BagEncoder(lt.VLAD(8, 4)).fit_transform(bags).shape
        (3, 32)
    """

    def __init__(
        self,
        encoder: Encoder,
        *,
        keep_dictionary: bool = False,
        max_samples: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.encoder = encoder
        self.keep_dictionary = keep_dictionary
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state

    def fit(self, X: Array, y: Array = None) -> Self:
        """Fit the dictionary.

        Args:
            X: A list of `(N_i, D)` arrays or tensors, tokens `(B, N, D)`, maps `(B, D, H, W)` or `Bags`.
            y: It is not used.

        Returns:
            This estimator.
        """
        if self.keep_dictionary and not self.encoder.is_fitted:
            raise ValueError(
                "keep_dictionary=True, but the encoder has no dictionary: fit it first, "
                "and change none of its settings that affect fitting"
            )
        columns = None if isinstance(X, Bags | Tensor) else next(filter(None, map(column_names, X)), None)
        bags, device = self._input(X, columns)
        encoder = copy.deepcopy(self.encoder).to(device)
        if not self.keep_dictionary:
            encoder.fit(bags, seed=seed_from(self.random_state), max_samples=self.max_samples)
        self.encoder_ = encoder
        self.__dict__.pop("feature_names_in_", None)
        if columns is not None:
            self.feature_names_in_ = np.array(columns, object)
        return self

    @torch.no_grad()
    def transform(self, X: Array) -> Array:
        """Encode each bag.

        Args:
            X: The bags, as for `fit`.

        Returns:
            The codes, `(B, out_features)`: a tensor for tensors and `Bags`, and a NumPy array otherwise.
        """
        check_is_fitted(self)
        bags, device = self._input(X, getattr(self, "feature_names_in_", None))
        return as_kind_of(self.encoder_.to(device)(bags), _first_descriptors(X))

    def _input(self, X: Array, columns: Array) -> tuple[Any, torch.device]:
        """`X` as an encoder takes it, on the device that is to compute, and that device."""
        first = _first_descriptors(X)
        if isinstance(first, Tensor) and self.device is None:
            device = first.device
        else:
            device = resolve_device(self.device)
        if isinstance(X, Bags | Tensor):
            return X.to(device), device
        if isinstance(X, np.ndarray) and X.dtype != object:
            return as_tensor(X, "X").to(device), device
        if isinstance(next(iter(X)), Bags):
            X = [bags[place : place + 1] for bags in X for place in range(len(bags))]
        orders = [column_order(column_names(bag), columns, f"bag {place}") for place, bag in enumerate(X)]
        X = [
            bag if order is None else np.asarray(bag)[:, order] for bag, order in zip(X, orders, strict=True)
        ]
        return [bag.to(device) for bag in single_bags(X)], device


def _first_descriptors(X: Array) -> Array:
    if isinstance(X, Tensor) and X.is_nested:
        return X
    if len(X) == 0:
        raise ValueError("there are no bags; give at least one")
    first = next(iter(X))
    return first.values if isinstance(first, Bags) else first
