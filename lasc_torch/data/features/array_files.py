"""Files of named arrays, in six formats behind one interface. Opening one runs no code."""

import pickle
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class StoredArray:
    """An array whose shape is known, and whose numbers are loaded by `read()`."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]


Arrays = dict[str, StoredArray]


def _npy_shape(stream: IO[bytes]) -> tuple[int, ...]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)[0]
    return np.lib.format.read_array_header_2_0(stream)[0]


def _from_tensor(tensor: Any) -> NDArray[Any]:
    # NumPy has no bfloat16.
    is_narrow_float = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow_float else tensor).numpy(force=True).copy()


@contextmanager
def _open_npy(file: Path) -> Iterator[Arrays]:
    with file.open("rb") as stream:
        shape = _npy_shape(stream)
    yield {file.stem: StoredArray(shape, partial(np.load, file))}


@contextmanager
def _open_npz(file: Path) -> Iterator[Arrays]:
    with zipfile.ZipFile(file) as archive:

        def read(member: str) -> NDArray[Any]:
            return np.lib.format.read_array(archive.open(member))

        yield {
            member.removesuffix(".npy"): StoredArray(_npy_shape(archive.open(member)), partial(read, member))
            for member in archive.namelist()
            if member.endswith(".npy")
        }


@contextmanager
def _open_mat(file: Path) -> Iterator[Arrays]:
    import scipy.io
    import scipy.sparse

    def read(name: str) -> NDArray[Any]:
        array = scipy.io.loadmat(file, variable_names=[name])[name]
        return array.toarray() if scipy.sparse.issparse(array) else array

    yield {name: StoredArray(shape, partial(read, name)) for name, shape, _ in scipy.io.whosmat(file)}


@contextmanager
def _open_safetensors(file: Path) -> Iterator[Arrays]:
    from safetensors import safe_open

    with safe_open(file, "pt") as tensors:

        def read(name: str) -> NDArray[Any]:
            return _from_tensor(tensors.get_tensor(name))

        shapes = {name: tuple(tensors.get_slice(name).get_shape()) for name in tensors.offset_keys()}
        yield {name: StoredArray(shape, partial(read, name)) for name, shape in shapes.items()}


@contextmanager
def _open_pt(file: Path) -> Iterator[Arrays]:
    import torch

    try:
        content = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError as error:
        raise ValueError(
            "it is damaged, or holds more than tensors, so that loading it could run code; "
            "save one tensor, or a dictionary of tensors"
        ) from error

    def stored(name: str, value: Any) -> Iterator[tuple[str, StoredArray]]:
        if isinstance(value, torch.Tensor):
            yield name, StoredArray(tuple(value.shape), partial(_from_tensor, value))
        elif isinstance(value, Mapping):
            for key, inner in value.items():
                yield from stored(f"{name}/{key}".lstrip("/"), inner)
        elif name.split("/")[-1] == "features":
            raise ValueError(f"its {name} are a {type(value).__name__}; save them as one (N, D) tensor")

    yield dict(stored("" if isinstance(content, Mapping) else file.stem, content))


@contextmanager
def _open_h5(file: Path) -> Iterator[Arrays]:
    import h5py

    def read(dataset: Any) -> NDArray[Any]:
        return np.asarray(dataset.asstr()[()] if h5py.check_string_dtype(dataset.dtype) else dataset[()])

    with h5py.File(file, "r") as root:
        # The walk alone would miss links.
        names = list(root)
        root.visit(names.append)
        yield {
            name: StoredArray(entry.shape, partial(read, entry))
            for name in names
            if isinstance(entry := root.get(name), h5py.Dataset)
        }


_OPENERS = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".mat": _open_mat,
    ".safetensors": _open_safetensors,
    ".pt": _open_pt,
    ".pth": _open_pt,
    ".h5": _open_h5,
    ".hdf5": _open_h5,
}
ARRAY_SUFFIXES = frozenset(_OPENERS)


@contextmanager
def open_arrays(file: Path) -> Iterator[Arrays]:
    """The file's arrays by name. They can be read until the block ends."""
    if file.suffix.lower() not in _OPENERS:
        raise ValueError(f"its name must end in one of {', '.join(_OPENERS)}")
    with _OPENERS[file.suffix.lower()](file) as arrays:
        yield arrays


def choose_array(arrays: Arrays, name: str, ndim: int) -> StoredArray:
    """The array called `name`, however nested; or the only one; or the only one with `ndim` axes beyond 1."""
    if name in arrays:
        return arrays[name]
    fitting = [array for key, array in arrays.items() if name in key.split("/")] or list(arrays.values())
    if len(fitting) > 1:
        fitting = [array for array in fitting if sum(length != 1 for length in array.shape) == ndim]
    if len(fitting) != 1:
        held = f"the arrays {', '.join(arrays)}" if arrays else "no array that could be used"
        raise ValueError(f"it holds {held}; name the {name} '{name}'")
    return fitting[0]


def require_matrix(matrix: NDArray[Any]) -> None:
    """Refuse an array that is not a matrix of real numbers."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(f"it must hold a matrix of numbers, not {matrix.dtype} {matrix.shape}")


def finite_matrix(matrix: NDArray[Any]) -> NDArray[np.float32]:
    """A matrix of numbers in float32, or an error that names its first row with NaN or infinity."""
    require_matrix(matrix)
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = np.ascontiguousarray(matrix, np.float32)
    finite = np.isfinite(matrix).all(1)
    if not finite.all():
        raise ValueError(
            f"row {finite.argmin() + 1} holds NaN, infinity or a number beyond 3e38; mend or drop it"
        )
    return matrix
