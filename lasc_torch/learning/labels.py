"""Labels: what counts as such, and when two sets of them can be compared."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from lasc_torch.learning.estimator import Array, as_numpy


def checked_labels(y: Array, n_samples: int) -> NDArray[Any]:
    """Validate labels.

    Args:
        y: A label for each sample, or a 0/1 matrix with a column for each label.
        n_samples: How many samples there are.

    Returns:
        An array, `(samples,)` or `(samples, labels)`.
    """
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    labels = check_array(as_numpy(y), ensure_2d=False, dtype=None, input_name="y")
    if len(labels) != n_samples:
        raise ValueError(f"there are {len(labels)} labels for {n_samples} samples; give one for each")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all():
            raise ValueError("a matrix of labels must hold only 0 and 1, a column for each label")
        return labels
    labels = column_or_1d(labels, warn=True)
    kinds = _kinds(labels)
    if len(kinds) > 1:
        raise ValueError(f"the labels mix {' and '.join(kinds)}; fill any gaps, and give them all one type")
    check_classification_targets(labels)
    return labels


def require_comparable_labels(labels: Array, classes: Array) -> None:
    """Refuse labels that could never equal a model's classes, and warn if none happens to.

    Args:
        labels: What the model is to be scored against, `(samples,)`.
        classes: The labels that it was fitted on.

    Example:
        >>> require_comparable_labels([0, 1], ["0", "1"])
        Traceback (most recent call last):
        ValueError: the model was fitted on text such as '0', but these labels are numbers such as 0; ...
    """
    labels = np.asarray(as_numpy(labels))
    classes = np.asarray(as_numpy(classes))
    given = labels.tolist()
    known = classes.tolist()
    if _kinds(labels) != _kinds(classes):
        raise ValueError(
            f"the model was fitted on {' and '.join(_kinds(classes))} such as {known[0]!r}, but these "
            f"labels are {' and '.join(_kinds(labels))} such as {given[0]!r}; give them as they were in fit"
        )
    if set(given).isdisjoint(known):
        warnings.warn(
            f"none of these labels, such as {given[0]!r}, is among the model's classes, such as "
            f"{known[0]!r}, so every prediction counts as wrong; give them as they were in fit",
            stacklevel=3,
        )


def accuracy_score(predicted: Array, labels: Array, classes: Array, sample_weight: Array = None) -> float:
    """The share of samples predicted exactly, which is every classifier's `score`.

    Args:
        predicted: What `predict` gave, `(samples,)` or `(samples, labels)`.
        labels: The truth, in the same form.
        classes: The classifier's `classes_`.
        sample_weight: How much each sample counts, `(samples,)`.

    Returns:
        A number from 0 to 1.

    Example:
        >>> accuracy_score(["cat", "dog"], ["cat", "cat"], ["cat", "dog"])
        0.5
    """
    predicted = np.asarray(as_numpy(predicted))
    labels = checked_labels(labels, len(predicted))
    if labels.shape != predicted.shape:
        raise ValueError(
            f"the model predicts labels of shape {predicted.shape}, but these have shape {labels.shape}; "
            "give them as they were in fit"
        )
    if labels.ndim == 1:
        require_comparable_labels(labels, classes)
    is_right = (predicted == labels).reshape(len(labels), -1).all(1)
    return float(np.average(is_right, weights=as_numpy(sample_weight)))


def _kinds(labels: NDArray[Any]) -> list[str]:
    """Which sorts of value are among the labels. Values of different sorts are never equal."""
    values = labels.tolist() if labels.dtype == object else labels[:1].tolist()
    return sorted({_kind(value) for value in values})


def _kind(value: object) -> str:
    if isinstance(value, str):
        return "text"
    if isinstance(value, int | float | np.number | np.bool_):
        return "numbers"
    return f"{type(value).__name__} objects"
