"""What reducers share: projections, selections and embeddings."""

from typing import Any

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lasc_torch.learning.estimator import (
    Array,
    Estimator,
    as_numpy,
    as_tensor,
    class_numbers,
    like,
    linear_module,
)
from lasc_torch.learning.labels import checked_labels, is_multilabel
from lasc_torch.ops.scatter import centered_product


class Reducer(TransformerMixin, Estimator):
    needs_labels = False

    def _classes(self, y: Array, rows: Tensor) -> tuple[Any, Tensor]:
        y = checked_labels(y, len(rows))
        if is_multilabel(y):
            raise ValueError(f"{type(self).__name__} needs one label for each sample, not a matrix")
        return class_numbers(y, rows.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.target_tags.required = self.needs_labels
        return tags


class Projection(ClassNamePrefixFeaturesOutMixin, Reducer):
    """`(X - mean_) @ directions^T`."""

    mean_: Array
    n_components_: int

    def _directions(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def transform(self, X: Array) -> Array:
        rows = self._matrix(X)
        return like(centered_product(rows, self._learnt("mean_", rows), self._directions(rows).T), X)

    def to_module(self) -> nn.Linear:
        """A frozen layer that does what `transform` does."""
        check_is_fitted(self)
        mean = torch.as_tensor(self.mean_).double()
        directions = self._directions(mean)
        return linear_module(directions, -directions @ mean)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


class _Columns(nn.Module):
    columns: Tensor

    def __init__(self, columns: Tensor) -> None:
        super().__init__()
        self.register_buffer("columns", columns)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(-1, self.columns)


class Selection(SelectorMixin, Reducer):
    """Keeps the columns where `support_` is true."""

    support_: Array

    def _get_support_mask(self) -> Any:
        check_is_fitted(self)
        return np.asarray(as_numpy(self.support_))

    def transform(self, X: Array) -> Array:
        rows = self._matrix(X)
        return like(rows[:, as_tensor(self.support_, rows.device)], X)

    def to_module(self) -> nn.Module:
        """A layer that does what `transform` does."""
        check_is_fitted(self)
        return _Columns(torch.as_tensor(self.support_).nonzero()[:, 0])


class Embedding(ClassNamePrefixFeaturesOutMixin, Reducer):
    """Learns `embedding_`, a place for each training row."""

    embedding_: Array

    def fit_transform(self, X: Array, y: Array = None) -> Array:
        embedding = self.fit(X, y).embedding_
        return embedding.clone() if isinstance(embedding, Tensor) else embedding.copy()

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])
