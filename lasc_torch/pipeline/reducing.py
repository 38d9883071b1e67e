"""The third step: shorten codes with a reducer, this library's or any scikit-learn transformer."""

from typing import Any

import torch
from sklearn.base import clone
from torch import Tensor

from lasc_torch._support.resources import free_memory
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.learning.estimator import Array, Estimator, as_numpy, as_tensor
from lasc_torch.learning.labels import classes_of, is_multilabel, label_matrix
from lasc_torch.learning.shards import Shards

# A reducer's working memory is a few times its input.
_BYTES_TO_FIT_A_FLOAT = 16


def blank_reducer(reducer: Any) -> Any:
    """An unfitted copy of `reducer`, or None for None. One that could not place new codes is refused."""
    if reducer is None:
        return None
    if not (hasattr(reducer, "fit") and hasattr(reducer, "transform")):
        raise TypeError(
            f"a reducer needs fit and transform, to shorten the codes of new input, and "
            f"{type(reducer).__name__} lacks one; use another, such as PCA(256)"
        )
    return clone(reducer)


def fit_reducer(reducer: Any, codes: Shards, labels: Array, seed: int) -> Shards:
    """Fit `reducer` in place, on all codes or on as large a random part as the device holds.

    Args:
        reducer: This library's, or a scikit-learn transformer.
        codes: The training codes.
        labels: A NumPy array with an entry for each code, or None.
        seed: Decides the part.

    Returns:
        All of the codes, reduced.
    """
    if labels is not None and labels.ndim == 1 and is_multilabel(labels):
        labels = label_matrix(labels, classes_of(labels))
    if len(codes.blocks) == 1:
        reducer.fit(_input_for(reducer, codes.block(0)), labels)
    else:
        n_codes, width = codes.shape
        n_fitting = max(2, free_memory(codes.device) // (_BYTES_TO_FIT_A_FLOAT * width))
        rows = random_places(n_codes, n_fitting, seeded(seed))
        part = codes.rows(torch.zeros(n_codes, dtype=torch.bool).index_fill_(0, rows, True))
        reducer.fit(_input_for(reducer, part), None if labels is None else labels[rows.numpy()])
    return Shards([reduce(reducer, block) for block in codes], codes.device)


def reduce(reducer: Any, codes: Tensor) -> Tensor:
    """A fitted reducer's output, as a tensor like `codes`. None leaves them as they are."""
    if reducer is None:
        return codes
    return as_tensor(reducer.transform(_input_for(reducer, codes)), codes.device, codes.dtype)


def _input_for(reducer: Any, codes: Tensor) -> Array:
    return codes if isinstance(reducer, Estimator) else as_numpy(codes)
