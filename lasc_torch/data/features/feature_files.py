"""Files that each hold one bag of descriptors, such as the patches of a slide."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.bags import Bags
from lasc_torch.data.faults import naming
from lasc_torch.data.features.array_files import Arrays, StoredArray, choose_array, finite_matrix, open_arrays


def bag_shape(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The `(N, D)` of the bag in a file, read without loading its numbers."""
    file = Path(path)
    with naming(file), open_arrays(file) as arrays:
        return _matrix_shape(_features(arrays))


def read_bag(path: str | os.PathLike[str]) -> Bags:
    """Load the bag in a `.npy`, `.npz`, `.safetensors`, `.pt` or `.h5` file.

    Args:
        path: A file with one `(N, D)` matrix, or with one called `features`. An `(N, 2)` array
            called `coords` gives each row's `(x, y)`, in any unit.

    Returns:
        One bag in float32. With `coords` it has positions, in which the bag spans [0, 1] each way.
    """
    file = Path(path)
    with naming(file), open_arrays(file) as arrays:
        stored = _features(arrays)
        n_rows, dim = _matrix_shape(stored)
        values = torch.from_numpy(finite_matrix(stored.read().reshape(n_rows, dim)))
        xy = _positions(arrays["coords"].read(), n_rows) if "coords" in arrays else None
    return Bags(values, (0, n_rows), xy)


def _features(arrays: Arrays) -> StoredArray:
    if arrays.keys() == {"coords"}:
        raise ValueError("it holds only coords, the places of the patches; give the file with their features")
    return choose_array({name: array for name, array in arrays.items() if name != "coords"}, "features", 2)


def _matrix_shape(array: StoredArray) -> tuple[int, int]:
    """Tools leave a batch axis of length 1 on a bag, or squeeze the first axis off a bag of one row."""
    match array.shape:
        case (n_rows, dim) | (1, n_rows, dim) | (n_rows, 1, dim) | (n_rows, dim, 1, 1) if dim > 0:
            return n_rows, dim
        case (dim,) if dim > 0:
            return 1, dim
    raise ValueError(f"its features have shape {array.shape}; save them as (N, D), a row for each instance")


def _positions(coords: NDArray[Any], n_rows: int) -> Tensor:
    if coords.shape not in ((n_rows, 2), (1, n_rows, 2)):
        raise ValueError(f"its coords have shape {coords.shape}, and its {n_rows} rows need ({n_rows}, 2)")
    coords = coords.reshape(n_rows, 2).astype(np.float64)
    if not np.isfinite(coords).all():
        raise ValueError("its coords hold NaN or infinity; mend or drop those rows")
    if n_rows == 0:
        return torch.zeros(0, 2)
    span = np.ptp(coords, axis=0)
    middle = coords.min(0) + span / 2
    return torch.from_numpy(0.5 + (coords - middle) / np.where(span > 0, span, 1)).float().clamp(0, 1)
