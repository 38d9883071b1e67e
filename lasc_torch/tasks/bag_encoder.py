"""Any encoder as a step of a scikit-learn `Pipeline`."""

import copy
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.bags import Bags
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.estimator import Array, Seed, as_tensor, like, seed_from

_NESTED = "encoder__"


class BagEncoder(TransformerMixin, BaseEstimator):
    """Fits a copy of `encoder` and turns each bag, a sample, into a row.

    A grid search reaches the encoder's settings as `encoder__n_subspaces` and the like.

    Args:
        encoder: It is fitted afresh, and the original stays as it is.
        max_samples: The most descriptors that the dictionary is fitted on.

    `X` is a list of `(N_i, D)` arrays or tensors, tokens `(B, N, D)`, maps `(B, D, H, W)` or `Bags`.
    To cross-validate with positions, give a list of one-bag `Bags`.
    """

    def __init__(
        self,
        encoder: Encoder,
        *,
        max_samples: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
    ) -> None:
        self.encoder = encoder
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = self.encoder.settings() if deep else {}
        return dict(super().get_params(False)) | {_NESTED + key: v for key, v in nested.items()}

    def set_params(self, **params: Any) -> Self:
        nested = {k.removeprefix(_NESTED): params.pop(k) for k in list(params) if k.startswith(_NESTED)}
        super().set_params(**params)
        if nested:
            settings = self.encoder.settings()
            if unknown := sorted(nested.keys() - settings.keys()):
                raise ValueError(f"{type(self.encoder).__name__} has no setting {unknown[0]!r}")
            self.encoder = type(self.encoder)(**settings | nested).to(self.encoder.dtype)
        return self

    def fit(self, X: Array, y: Array = None) -> Self:
        bags, device = self._input(X)
        encoder = copy.deepcopy(self.encoder).to(device)
        self.encoder_ = encoder.fit(bags, seed=seed_from(self.random_state), max_samples=self.max_samples)
        return self

    @torch.no_grad()
    def transform(self, X: Array) -> Array:
        check_is_fitted(self)
        bags, device = self._input(X)
        return like(self.encoder_.to(device)(bags), _first_descriptors(X))

    def _input(self, X: Array) -> tuple[Any, torch.device]:
        first = _first_descriptors(X)
        stays = isinstance(first, Tensor) and self.device is None
        device = first.device if stays else resolve_device(self.device)
        if isinstance(X, Bags):
            return X.to(device), device
        if isinstance(X, Tensor) or (isinstance(X, np.ndarray) and X.dtype != object):
            return as_tensor(X, device), device
        if isinstance(next(iter(X)), Bags):
            return Bags.cat(list(X)).to(device), device
        return [as_tensor(bag, device) for bag in X], device


def _first_descriptors(X: Array) -> Array:
    if len(X) == 0:
        raise ValueError("there are no bags; give at least one")
    first = next(iter(X))
    return first.values if isinstance(first, Bags) else first
