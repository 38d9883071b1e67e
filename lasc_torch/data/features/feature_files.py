"""Files that each hold one bag of descriptors, such as the patches of a slide."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch.bags import Bags
from lasc_torch.data.faults import naming
from lasc_torch.data.features.array_files import Arrays, StoredArray, choose_array, finite_matrix, open_arrays
from lasc_torch.data.folders import BAG_TABLES
from lasc_torch.data.tables.columns import column_names, feature_places
from lasc_torch.data.tables.numbers import as_matrix, read_number_table
from lasc_torch.data.tables.reader import LABEL_NAMES, is_number
from lasc_torch.data.tables.roles import Columns, names_owners

_NO_FEATURES = ("coords", "coordinates", "label", "labels")


def bag_shape(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The `(N, D)` of the bag in a file, read without loading its numbers unless it is text."""
    file = Path(path)
    with naming(file), _opened(file) as arrays:
        return _matrix_shape(_features(arrays))


def bag_columns(path: str | os.PathLike[str]) -> list[str] | None:
    """The names of the bag's features, which only a table with a header has."""
    file = Path(path)
    if not BAG_TABLES.includes(file):
        return None
    with naming(file):
        return _read_table(file)[1]


def read_bag(path: str | os.PathLike[str]) -> Bags:
    """Load the bag in a `.npy`, `.npz`, `.safetensors`, `.pt`, `.h5`, `.csv` or `.tsv` file.

    Args:
        path: A file with one `(N, D)` matrix, or with one called `features`. An `(N, 2)` array
            called `coords` gives each row's `(x, y)`, in any unit.

    Returns:
        One bag in float32. With `coords` it has positions, in which the bag spans [0, 1] each way.
    """
    file = Path(path)
    with naming(file), _opened(file) as arrays:
        stored = _features(arrays)
        n_rows, dim = _matrix_shape(stored)
        values = torch.from_numpy(finite_matrix(stored.read().reshape(n_rows, dim)))
        coords = _coords(arrays, n_rows)
    return Bags(values, (0, n_rows), None if coords is None else _positions(coords))


def bag_coords(path: str | os.PathLike[str]) -> NDArray[np.float64] | None:
    """The bag's `coords` in the file's own unit, `(N, 2)`, or None."""
    file = Path(path)
    with naming(file), _opened(file) as arrays:
        return _coords(arrays, _matrix_shape(_features(arrays))[0])


def one_file_for_each_bag(files: Iterable[Path]) -> dict[Path, Path]:
    """For each file, the one to read: tools save a slide both as `h5_files/a.h5` and as `pt_files/a.pt`."""
    copies: dict[tuple[str, ...], list[Path]] = {}
    for file in dict.fromkeys(files):
        its_format = re.escape(file.suffix[1:]) + "([ _-]?files?)?"
        folders = [name for name in file.parent.parts if not re.fullmatch(its_format, name, re.IGNORECASE)]
        copies.setdefault((*folders, file.stem), []).append(file)
    chosen: dict[Path, Path] = {}
    for same in copies.values():
        # HDF5 comes first, as it is there that the coords are kept.
        ranked = sorted(same, key=lambda file: (file.suffix.lower() not in (".h5", ".hdf5"), file))
        best = next(filter(holds_a_bag, ranked), same[0]) if len(same) > 1 else same[0]
        chosen |= dict.fromkeys(same, best)
    return chosen


def holds_a_bag(file: Path) -> bool:
    """Whether the file has features, and not only their coords for instance."""
    with suppress(ValueError, OSError):
        return bool(bag_shape(file))
    return False


def _opened(file: Path) -> AbstractContextManager[Arrays]:
    if not BAG_TABLES.includes(file):
        return open_arrays(file)
    matrix, _ = _read_table(file)
    return nullcontext({"features": StoredArray(matrix.shape, lambda: matrix)})


def _read_table(file: Path) -> tuple[NDArray[Any], list[str] | None]:
    """The matrix, without ids, labels and columns of words; and its columns' names."""
    table = read_number_table(file)
    for place in table.places:
        if names_owners(table, place) and table.frame[place].nunique() > 1:
            raise ValueError(f"its column {table.title(place)} names several bags; give it as --bag-column")
    worded = table.frame.select_dtypes(exclude=["number", "bool"])
    words = [place for place in worded if not any(map(is_number, table.text(place)))]
    places = feature_places(table, [*words, *table.places_named(LABEL_NAMES)], Columns())
    return as_matrix(table, places), column_names(table, places)


def _features(arrays: Arrays) -> StoredArray:
    others = {name: array for name, array in arrays.items() if name.split("/")[-1] not in _NO_FEATURES}
    if arrays and not others:
        raise ValueError(f"it holds only {' and '.join(arrays)}; give the file with the features")
    return choose_array(others, "features", 2)


def _matrix_shape(array: StoredArray) -> tuple[int, int]:
    """Tools leave a batch axis of length 1 on a bag, or squeeze the first axis off a bag of one row."""
    match array.shape:
        case (n_rows, dim) | (1, n_rows, dim) | (n_rows, 1, dim) | (n_rows, dim, 1, 1) if dim > 0:
            return n_rows, dim
        case (dim,) if dim > 0:
            return 1, dim
    raise ValueError(f"its features have shape {array.shape}; save them as (N, D), a row for each instance")


def _coords(arrays: Arrays, n_rows: int) -> NDArray[np.float64] | None:
    stored = [array for name, array in arrays.items() if name.split("/")[-1] == "coords"]
    if not stored:
        return None
    coords = arrays.get("coords", stored[0]).read()
    if coords.shape not in ((n_rows, 2), (1, n_rows, 2)):
        raise ValueError(f"its coords have shape {coords.shape}, and its {n_rows} rows need ({n_rows}, 2)")
    coords = coords.reshape(n_rows, 2).astype(np.float64)
    if not np.isfinite(coords).all():
        raise ValueError("its coords hold NaN or infinity; mend or drop those rows")
    return coords


def _positions(coords: NDArray[np.float64]) -> Tensor:
    if len(coords) == 0:
        return torch.zeros(0, 2)
    span = np.ptp(coords, axis=0)
    middle = coords.min(0) + span / 2
    return torch.from_numpy(0.5 + (coords - middle) / np.where(span > 0, span, 1)).float().clamp(0, 1)
