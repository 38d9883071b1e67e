"""scikit-learn's conventions on the outside, torch inside."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from lasc_torch._support.resources import Device, resolve_device
from lasc_torch._support.seeds import seeded
from lasc_torch.bags import shared_with
from lasc_torch.learning.precision import full_precision

Array = Any
"""A tensor, or anything that NumPy can make an array of."""
Seed = int | np.random.RandomState | None
Fit = TypeVar("Fit", bound=Callable[..., Any])


def as_numpy(array: Array) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    return array.numpy(force=True) if isinstance(array, Tensor) else array


def as_tensor(array: Array, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor with no gradient, which shares the array's memory where it can."""
    if isinstance(array, Tensor):
        return array.detach().to(device, dtype)
    return shared_with(array).to(device, dtype)


def as_kind_of(result: Tensor, given: Array) -> Array:
    """`result` on the device of `given` if that is a tensor, and as a NumPy array otherwise."""
    result = result.contiguous()
    return result.to(given.device) if isinstance(given, Tensor) else as_numpy(result)


def seed_from(random_state: Seed) -> int:
    """An integer seed from what scikit-learn takes as a `random_state`."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    # None must not advance NumPy's global generator.
    source = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(source.randint(2**31))


def generator_from(random_state: Seed) -> torch.Generator:
    """A private CPU generator from what scikit-learn takes as a `random_state`."""
    return seeded(seed_from(random_state))


def class_numbers(labels: NDArray[Any], device: torch.device) -> tuple[NDArray[Any], Tensor]:
    """The sorted classes, and each label's place among them."""
    classes, numbers = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"the labels hold only 1 class, {classes.tolist()[0]!r}; give at least two")
    return classes, as_tensor(numbers, device)


def linear_module(weight: Array, bias: Array) -> nn.Linear:
    """A frozen float32 `nn.Linear` with copies of `weight`, `(outputs, inputs)`, and `bias`."""
    device = weight.device if isinstance(weight, Tensor) else torch.device("cpu")
    # Built on the meta device, so that it draws nothing from the global generator.
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = nn.Parameter(as_tensor(weight, device, torch.float32).clone())
    layer.bias = nn.Parameter(as_tensor(bias, device, torch.float32).clone())
    return layer.requires_grad_(False)


def fits_afresh(fit: Fit) -> Fit:
    """Decorate a `fit`: it starts with nothing learnt, and runs in full precision.

    No attribute of an earlier fit outlives a new one, and if the new one fails the earlier stays whole.
    """

    @functools.wraps(fit)
    def fit_afresh(self: BaseEstimator, *args: Any, **kwargs: Any) -> Any:
        earlier = _pop_learnt(self)
        try:
            with full_precision():
                return fit(self, *args, **kwargs)
        except BaseException:
            _pop_learnt(self)
            vars(self).update(earlier)
            raise

    return cast(Fit, fit_afresh)


def _pop_learnt(estimator: BaseEstimator) -> dict[str, Any]:
    _UPLOADS.pop(estimator, None)
    attributes = vars(estimator)
    names = [name for name in attributes if name.endswith("_") and not name.startswith("_")]
    return {name: attributes.pop(name) for name in names}


class _Upload:
    """A learnt array's copy on another device, which can tell whether it is still true to the array."""

    def __init__(self, source: Array, device: torch.device) -> None:
        if isinstance(source, np.ndarray):
            # NumPy does not count edits, so one would reach the array and silently miss the copy.
            source.flags.writeable = False
        self.source = source
        self.edits = self._count_edits()
        # Made under inference mode, the copy could not be used outside it.
        with torch.inference_mode(False):
            self.tensor = as_tensor(source, device)

    def is_copy_of(self, source: Array, device: torch.device) -> bool:
        return source is self.source and device == self.tensor.device and self._count_edits() == self.edits

    def _count_edits(self) -> int:
        if isinstance(self.source, np.ndarray):
            return int(self.source.flags.writeable)
        return 0 if self.source.is_inference() else self.source._version


_UPLOADS: WeakKeyDictionary[BaseEstimator, dict[str, _Upload]] = WeakKeyDictionary()
"""Kept beside the estimators and not in them, so that no copy is ever pickled, cloned or saved."""


class Estimator(BaseEstimator):
    """Computes on `device`: by default a tensor's own, and CUDA when present for other input."""

    device: Device
    n_features_in_: int

    def _matrix(self, X: Array, *, fitting: bool = False, least_rows: int = 1) -> Tensor:
        """Validate `X` and make it a float32 or float64 tensor."""
        if not fitting:
            check_is_fitted(self)
        if not isinstance(X, Tensor):
            is_half = getattr(X, "dtype", None) == np.float16
            dtypes = np.float32 if is_half else [np.float64, np.float32]
            X = validate_data(self, X, reset=fitting, dtype=dtypes, ensure_min_samples=least_rows)
            return as_tensor(X, resolve_device(self.device))
        if X.ndim != 2 or len(X) < least_rows or X.shape[1] == 0:
            raise ValueError(f"X must be a matrix of at least {least_rows} rows; got shape {tuple(X.shape)}")
        validate_data(self, X, reset=fitting, skip_check_array=True)
        device = X.device if self.device is None else resolve_device(self.device)
        matrix = as_tensor(X, device, torch.promote_types(X.dtype, torch.float32))
        if not matrix.sum().isfinite():
            raise ValueError("X holds NaN or infinite values; drop or fill those rows first")
        return matrix

    def _learnt(self, name: str, rows: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """A learnt attribute on the device of `rows`, and by default in their dtype.

        It is uploaded once, however many batches follow.
        """
        source = getattr(self, name)
        dtype = dtype or rows.dtype
        home = source.device if isinstance(source, Tensor) else torch.device("cpu")
        if home == rows.device or not isinstance(source, Tensor | np.ndarray):
            return as_tensor(source, rows.device, dtype)
        uploads = _UPLOADS.setdefault(self, {})
        if name not in uploads or not uploads[name].is_copy_of(source, rows.device):
            uploads[name] = _Upload(source, rows.device)
        return uploads[name].tensor.to(dtype)
