"""Labels: what counts as such, and when two sets of them can be compared."""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from lasc_torch.learning.estimator import Array, as_numpy

_GAPS = ("None", "nan", "<NA>", "NaT")


def checked_labels(y: Array, n_samples: int) -> NDArray[Any]:
    """Validate labels.

    Args:
        y: A label for each sample. For several labels a sample, a set of them or a list of their names
            for each, or a 0/1 matrix with a column for each label.
        n_samples: How many samples there are.

    Returns:
        An array with an entry for each sample: a label, a `frozenset` of labels, or a row of 0 and 1.
    """
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    are_sets = _are_label_sets(y)
    if are_sets:
        labels = np.array([frozenset([each] if isinstance(each, str) else each) for each in y])
    else:
        labels = check_array(_as_array(y), ensure_2d=False, dtype=None, input_name="y")
    if len(labels) != n_samples:
        raise ValueError(f"there are {len(labels)} labels for {n_samples} samples; give one for each")
    if are_sets:
        _as_array(_members(labels))
        return labels
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all():
            raise ValueError("a matrix of labels must hold only 0 and 1, a column for each label")
        return labels
    labels = column_or_1d(labels, warn=True)
    check_classification_targets(labels)
    return labels


def checked_targets(y: Array, n_samples: int) -> NDArray[np.float64]:
    """Validate the targets of a regression, and give them as `(samples,)`."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    try:
        targets = np.array(as_numpy(y), np.float64)
    except (ValueError, TypeError) as error:
        raise ValueError(f"a target must be one number ({error}); for classes, use BagClassifier") from error
    if targets.shape not in ((n_samples,), (n_samples, 1)):
        raise ValueError(
            f"the targets have shape {targets.shape} for {n_samples} bags; give one number for each"
        )
    if len(gaps := np.flatnonzero(~np.isfinite(targets))):
        raise ValueError(f"target {gaps[0]} is missing or infinite; mend or drop the {len(gaps):,} such bags")
    return targets.ravel()


def is_multilabel(labels: NDArray[Any]) -> bool:
    """Whether checked labels allow several to a sample."""
    return labels.ndim == 2 or isinstance(labels[0], frozenset)


def classes_of(labels: NDArray[Any]) -> NDArray[Any]:
    """The sorted classes of checked labels, or a matrix's column numbers. Fewer than two are refused."""
    if labels.ndim == 2:
        return np.arange(labels.shape[1])
    classes = np.array(sorted(_members(labels))) if is_multilabel(labels) else np.unique(labels)
    if len(classes) < 2:
        raise ValueError(f"the labels hold only {len(classes)} class, {classes.tolist()}; give at least two")
    return classes


def label_matrix(labels: NDArray[Any], classes: Array) -> NDArray[Any]:
    """Checked labels, several to a sample, as a 0/1 matrix `(samples, classes)`.

    Example:
        >>> label_matrix(checked_labels([["dog"], ["cat", "dog"]], 2), ["cat", "dog"]).tolist()
        [[0, 1], [1, 1]]
    """
    if labels.ndim == 2:
        return labels
    names = np.asarray(classes).tolist()
    return np.array([[name in label_set for name in names] for label_set in labels], np.int64)


def require_comparable_labels(labels: Array, classes: Array) -> None:
    """Refuse labels of which none is among a model's classes.

    Args:
        labels: What the model is to be scored against, `(samples,)`.
        classes: The labels that it was fitted on.

    Example:
        >>> require_comparable_labels([0, 1], ["0", "1"])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: the model was fitted on text such as '0', but these labels are numbers such as 0; ...
    """
    labels = np.asarray(as_numpy(labels))
    classes = np.asarray(as_numpy(classes))
    given = labels.tolist()
    known = classes.tolist()
    if not given:
        return
    if _kinds(labels) != _kinds(classes):
        raise ValueError(
            f"the model was fitted on {' and '.join(_kinds(classes))} such as {known[0]!r}, but these "
            f"labels are {' and '.join(_kinds(labels))} such as {given[0]!r}; give them as they were in fit"
        )
    if set(given).isdisjoint(known):
        raise ValueError(
            f"none of these labels, such as {given[0]!r}, is among the model's classes, such as "
            f"{known[0]!r}; give them as they were in fit"
        )


def accuracy_score(
    predicted: Array,
    labels: Array,
    classes: Array,
    sample_weight: Array = None,
    unanswered: Sequence[int] = (),
) -> float:
    """The share of samples predicted exactly, which is every classifier's `score`.

    Args:
        predicted: What `predict` gave, `(samples,)` or `(samples, labels)`.
        labels: The truth, in any form that `checked_labels` takes.
        classes: The classifier's `classes_`.
        sample_weight: How much each sample counts, `(samples,)`.
        unanswered: The samples that are wrong whatever `predicted` says.

    Returns:
        A number from 0 to 1.

    Example:
        >>> accuracy_score(["cat", "dog"], ["cat", "cat"], ["cat", "dog"])
        0.5
    """
    predicted = np.asarray(as_numpy(predicted))
    labels = checked_labels(labels, len(predicted))
    has_unknown_label = np.zeros(len(labels), bool)
    if labels.ndim == 1 and is_multilabel(labels):
        require_comparable_labels(_members(labels), classes)
        known = set(np.asarray(classes).tolist())
        has_unknown_label = np.array([not label_set <= known for label_set in labels])
        labels = label_matrix(labels, classes)
    if labels.shape != predicted.shape:
        raise ValueError(
            f"the model predicts labels of shape {predicted.shape}, but these have shape {labels.shape}; "
            "give them as they were in fit"
        )
    if labels.ndim == 1:
        require_comparable_labels(labels, classes)
    is_right = (predicted == labels).reshape(len(labels), -1).all(1) & ~has_unknown_label
    is_right[list(unanswered)] = False
    return float(np.average(is_right, weights=as_numpy(sample_weight)))


def _are_label_sets(y: Array) -> bool:
    """Lists of numbers are a matrix, and lists of one name each are a column, as in scikit-learn."""
    if not isinstance(y, list | tuple) and (getattr(y, "dtype", None) != np.dtype(object) or y.ndim != 1):
        return False
    if any(isinstance(each, Set) for each in y):
        return True
    lists = [each for each in y if isinstance(each, list | tuple)]
    has_names = any(isinstance(label, str) for each in lists for label in each)
    return has_names and any(len(each) != 1 for each in lists)


def _members(label_sets: NDArray[Any]) -> NDArray[Any]:
    return np.array(list(frozenset().union(*label_sets)), object)


def _as_array(y: Array) -> Any:
    """Labels as an array, unless one is missing, is a measurement, or is of another sort than the rest."""
    # NumPy would make text of the NaN or the number in a list of text.
    labels = np.array(y, object) if isinstance(y, list | tuple) else as_numpy(y)
    if not hasattr(labels, "__array__"):
        return labels
    labels = np.asarray(labels)
    if labels.dtype == object:
        values = [each.item() if getattr(each, "ndim", None) == 0 else each for each in labels.flat]
        gaps = [place for place, value in enumerate(values) if str(value) in _GAPS and _kind(value) != "text"]
        if gaps:
            raise ValueError(
                f"label {gaps[0]} is {values[gaps[0]]}, and None or NaN is no class; "
                f"label the {len(gaps):,} such samples, or leave them out"
            )
        kinds = sorted(set(map(_kind, values)))
        if len(kinds) > 1:
            raise ValueError(f"the labels mix {' and '.join(kinds)}; give them all one type")
        if kinds == ["numbers"] or isinstance(y, list | tuple):
            labels = np.array(y if isinstance(y, list | tuple) else labels.tolist())
    if labels.dtype.kind == "f" and len(fractions := labels[labels > np.floor(labels)]):
        raise ValueError(
            f"Unknown label type: continuous. Targets such as {fractions[0]} are measurements, and no "
            "classes; for bags use BagRegressor. Or put them in bins, or give them as text if each is a class"
        )
    return labels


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
