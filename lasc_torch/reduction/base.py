"""What reducers share: projections, selections and embeddings."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lasc_torch.learning.estimator import Array, Estimator, as_kind_of, as_numpy, class_numbers, linear_module
from lasc_torch.learning.labels import checked_labels, is_multilabel
from lasc_torch.learning.precision import full_precision
from lasc_torch.ops.scatter import Centered


class Reducer(TransformerMixin, Estimator):
    """The base of all reducers.

    Attributes:
        needs_labels: Whether `fit` needs a label for each row.
    """

    needs_labels = False

    def _classes(self, y: Array, rows: Tensor) -> tuple[NDArray[Any], Tensor]:
        """The sorted classes, and each row's place among them."""
        labels = checked_labels(y, len(rows))
        if is_multilabel(labels):
            raise ValueError(f"{type(self).__name__} needs one label for each sample, not a matrix or sets")
        return class_numbers(labels, rows.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.target_tags.required = self.needs_labels
        return tags


class Projection(ClassNamePrefixFeaturesOutMixin, Reducer):
    """A reducer that computes `(X - mean_) @ directions^T`."""

    mean_: Array
    n_components_: int

    def _directions(self, rows: Tensor) -> Tensor:
        """`(n_components_, features)`, on the device and in the dtype of `rows`."""
        raise NotImplementedError

    @full_precision()
    def transform(self, X: Array) -> Array:
        """Project rows.

        Args:
            X: `(samples, features)`.

        Returns:
            `(samples, n_components_)`.
        """
        rows = self._matrix(X)
        centered = Centered(rows, self._learnt("mean_", rows, torch.float64), rows.dtype)
        return as_kind_of(centered.times(self._directions(rows).T), X)

    def to_module(self) -> nn.Linear:
        """Make a layer that does what `transform` does.

        Returns:
            A frozen float32 layer.
        """
        check_is_fitted(self)
        mean = torch.as_tensor(self.mean_).double()
        # The bias must cancel what the rounded weights, not the exact ones, make of the mean.
        directions = self._directions(mean).float().double()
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
    """A reducer that keeps the columns where `support_` is true."""

    support_: Array

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return np.asarray(as_numpy(self.support_))

    def transform(self, X: Array) -> Array:
        """Keep the chosen columns.

        Args:
            X: `(samples, features)`.

        Returns:
            `(samples, chosen features)`.
        """
        rows = self._matrix(X)
        return as_kind_of(rows[:, self._learnt("support_", rows, torch.bool)], X)

    def to_module(self) -> nn.Module:
        """Make a layer that does what `transform` does.

        Returns:
            A layer with no parameters.
        """
        check_is_fitted(self)
        return _Columns(torch.as_tensor(self.support_).nonzero()[:, 0])


class Embedding(ClassNamePrefixFeaturesOutMixin, Reducer):
    """A reducer that learns `embedding_`, a place for each training row."""

    embedding_: Array

    def fit_transform(self, X: Array, y: Array = None) -> Array:
        """Fit, and give the places of the training rows.

        Args:
            X: `(samples, features)`.
            y: Not used.

        Returns:
            A copy of `embedding_`, `(samples, n_components)`.
        """
        embedding = self.fit(X, y).embedding_
        return embedding.clone() if isinstance(embedding, Tensor) else embedding.copy()

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])
