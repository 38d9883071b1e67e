"""The third step: shorten codes with a reducer, this library's or any scikit-learn transformer."""

from typing import Any

import torch
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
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


def sees_labels(reducer: Any) -> bool:
    """Whether labels may shape what `reducer` learns. Of a class from elsewhere, that is assumed."""
    parts = [reducer, *(part for part in reducer.get_params().values() if hasattr(part, "fit"))]
    modules = [type(part).__module__ for part in parts]
    # scikit-learn's selectors take labels without saying that they need them.
    are_known = all(
        name.startswith(("lasc_torch.", "sklearn.")) and "feature_selection" not in name for name in modules
    )
    return not are_known or any(get_tags(part).target_tags.required for part in parts)


def fit_reducer(
    reducer: Any,
    codes: Shards,
    labels: Array,
    seed: int,
    groups: Tensor | None = None,
    held_out: Tensor | None = None,
) -> Shards:
    """Fit `reducer` in place, on all codes or on as large a random part as the device holds.

    Args:
        reducer: This library's, or a scikit-learn transformer.
        codes: The training codes.
        labels: A NumPy array with an entry for each code, or None.
        seed: Decides the part.
        groups: A number for each code, for a reducer that validates.
        held_out: True for the codes that it must not be fitted on.

    Returns:
        All of the codes, reduced.
    """
    if labels is not None and labels.ndim == 1 and is_multilabel(labels):
        labels = label_matrix(labels, classes_of(labels))
    n_codes, width = codes.shape
    is_used = torch.ones(n_codes, dtype=torch.bool, device="cpu")
    if len(codes.blocks) > 1:
        n_fitting = max(2, free_memory(codes.device) // (_BYTES_TO_FIT_A_FLOAT * width))
        is_used.zero_().index_fill_(0, random_places(n_codes, n_fitting, seeded(seed)), True)
    if held_out is not None:
        is_used &= ~held_out.cpu()
    part = codes.block(0) if len(codes.blocks) == 1 and held_out is None else codes.rows(is_used)
    options = {}
    if groups is not None and has_fit_parameter(reducer, "groups"):
        groups = groups.cpu()[is_used]
        options = {"groups": groups.numpy()} if len(groups.unique()) > 1 else {}
    reducer.fit(_input_for(reducer, part), None if labels is None else labels[is_used.numpy()], **options)
    return Shards([reduce(reducer, block) for block in codes], codes.device)


def reduce(reducer: Any, codes: Tensor) -> Tensor:
    """A fitted reducer's output, as a tensor like `codes`. None leaves them as they are."""
    if reducer is None:
        return codes
    return as_tensor(reducer.transform(_input_for(reducer, codes)), codes.device, codes.dtype)


def _input_for(reducer: Any, codes: Tensor) -> Array:
    return codes if isinstance(reducer, Estimator) else as_numpy(codes)
