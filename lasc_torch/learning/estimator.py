"""scikit-learn's conventions on the outside, torch inside."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from lasc_torch._support.resources import Device, resolve_device
from lasc_torch._support.seeds import seeded

Array = Any
"""A tensor, or anything that NumPy can make an array of."""
Seed = int | np.random.RandomState | None


def as_numpy(array: Array) -> Any:
    return array.numpy(force=True) if isinstance(array, Tensor) else array


def as_tensor(array: Array, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    if not isinstance(array, Tensor):
        array = np.require(array, requirements="C")
        with warnings.catch_warnings():
            # Nothing here writes to its input, so a read-only array needs no copy.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            array = torch.from_numpy(array)
    tensor: Tensor = array.detach().to(device, dtype)
    return tensor


def like(result: Tensor, given: Array) -> Array:
    """`result` on the device of a tensor `given`, and as a NumPy array otherwise."""
    return (
        result.contiguous().to(given.device) if isinstance(given, Tensor) else as_numpy(result.contiguous())
    )


def seed_from(random_state: Seed) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    # None must not advance NumPy's global generator.
    source = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(source.randint(2**31))


def generator_from(random_state: Seed) -> torch.Generator:
    return seeded(seed_from(random_state))


def class_numbers(labels: NDArray[Any], device: torch.device) -> tuple[NDArray[Any], Tensor]:
    """The sorted classes, and each label's place among them."""
    classes, numbers = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"the labels hold only 1 class, {classes.tolist()[0]!r}; give at least two")
    return classes, as_tensor(numbers, device)


def linear_module(weight: Array, bias: Array) -> nn.Linear:
    """A frozen float32 `nn.Linear` with copies of these values."""
    device = weight.device if isinstance(weight, Tensor) else torch.device("cpu")
    # Built on the meta device, so that it draws nothing from the global generator.
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    for name, values in (("weight", weight), ("bias", bias)):
        setattr(layer, name, nn.Parameter(as_tensor(values, device, torch.float32).clone(), False))
    return layer


class Estimator(BaseEstimator):
    """Computes on `device`: by default a tensor's own, and CUDA when present for other input."""

    device: Device
    n_features_in_: int

    def _matrix(self, X: Array, *, fitting: bool = False, least_rows: int = 1) -> Tensor:
        """Validate `X` and make it a float32 or float64 tensor."""
        if not fitting:
            check_is_fitted(self)
        if not isinstance(X, Tensor):
            single = getattr(X, "dtype", None) == np.float16
            dtypes = np.float32 if single else [np.float64, np.float32]
            X = validate_data(self, X, reset=fitting, dtype=dtypes, ensure_min_samples=least_rows)
            return as_tensor(X, resolve_device(self.device))
        if X.ndim != 2 or len(X) < least_rows or X.shape[1] == 0:
            raise ValueError(f"X must be a matrix of at least {least_rows} rows; got shape {tuple(X.shape)}")
        validate_data(self, X, reset=fitting, skip_check_array=True)
        device = X.device if self.device is None else resolve_device(self.device)
        X = as_tensor(X, device, torch.promote_types(X.dtype, torch.float32))
        if not X.sum().isfinite():
            raise ValueError("X holds NaN or infinite values; drop or fill those rows first")
        matrix: Tensor = X
        return matrix

    def _learnt(self, name: str, rows: Tensor) -> Tensor:
        """A learnt attribute on the device, and in the dtype, of `rows`."""
        return as_tensor(getattr(self, name), rows.device, rows.dtype)
