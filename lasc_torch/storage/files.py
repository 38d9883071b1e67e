"""`save` and `load`: tensors in a safetensors file, and everything else as JSON in its header."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from lasc_torch import __version__
from lasc_torch._support.files import pinned, replacing
from lasc_torch._support.resources import Device, resolve_device
from lasc_torch.storage.forms import FILE_IN_A_FOLDER, Loading, form_of
from lasc_torch.storage.migrations import FORMAT_VERSION
from lasc_torch.storage.tree import Reader, Writer

FilePath = str | os.PathLike[str]


def save(model: Any, path: FilePath) -> None:
    """Write a model to one safetensors file. A failure leaves any earlier file whole.

    Args:
        model: A feature extractor, a fitted encoder or estimator, or a scikit-learn `Pipeline` of such
            estimators and scikit-learn's own. A subclass of one's own must be registered.
        path: The file to write, or the folder for an `ImageIndex`.

    Raises:
        TypeError: If the model holds code, such as a lambda, or an object that `load` could not build.

    Example:
        >>> import tempfile
        >>> import lasc_torch as lt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lt.save(lt.DenseSIFT(stride=8), f"{folder}/sift.safetensors")
        ...     os.listdir(folder)
        ['sift.safetensors']
    """
    _require_fitted(model)
    form_of(type(model)).write(model, Path(path), _write_file)


def load(path: FilePath, device: Device = None, backbone: nn.Module | None = None) -> Any:
    """Read what `save` wrote. Nothing in a file is ever run, and nothing is downloaded.

    A `backend` that needs particular hardware comes back as `"auto"`.

    Args:
        path: The file or folder to read.
        device: Where the model is to compute. By default modules are on the CPU, and estimators choose
            as new ones do.
        backbone: For a `Backbone` that was not built by name, a network of the same architecture.
            It receives the saved weights.

    Returns:
        The model.

    Raises:
        ValueError: If the file is damaged, too new, or names a class that is not registered.

    Example:
        >>> import tempfile
        >>> import lasc_torch as lt
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lt.save(lt.VLAD(4, 2).fit(torch.randn(50, 4)), f"{folder}/vlad.safetensors")
        ...     lt.load(f"{folder}/vlad.safetensors")
        VLAD(
          in_features=4, n_clusters=2
          (dictionary): Codebook()
        )
    """
    folder = Path(path) if os.path.isdir(path) else None
    loading = Loading(None if device is None else resolve_device(device), backbone, folder)
    while True:
        with _opened(path) as (file, header):
            try:
                return Reader(file, header["format_version"], loading).value(header["model"])
            except FileNotFoundError:
                # A writer may have replaced the model, and deleted the files that lay beside it.
                if read_header(path)["model"] == header["model"]:
                    raise


def load_attributes(path: FilePath, *names: str) -> list[Any]:
    """Some of what a saved estimator has learnt, on the CPU, without building the rest."""
    with _opened(path) as (file, header):
        reader = Reader(file, header["format_version"], Loading(None, None, None))
        return [reader.value(header["model"]["state"][name]) for name in names]


def read_header(path: FilePath) -> dict[str, Any]:
    """A file's `format_version`, `written_by` and `model`, the parsed JSON. Nothing is built."""
    with _opened(path) as (_, header):
        return header


def _write_file(model: Any, path: Path) -> None:
    writer = Writer()
    header = {
        "format": "lasc_torch",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "model": json.dumps(writer.node(model, "model")),
    }
    with replacing(path) as unfinished:
        try:
            save_file(writer.tensors, unfinished, header)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def _require_fitted(model: Any) -> None:
    if hasattr(model, "check_fitted"):
        model.check_fitted()
    elif hasattr(model, "get_params"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The open file and its header. Whatever goes wrong in the block is reported as the file's fault."""
    if os.path.isdir(path):
        path = Path(path, FILE_IN_A_FOLDER)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no model file {path}; check the path")
    try:
        with pinned(Path(path)) as name, safe_open(name, "pt") as file:
            yield file, _parsed_header(file.metadata() or {})
    except SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is cut short, or not a model file ({error})") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except torch.OutOfMemoryError:
        raise
    except (LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({type(error).__name__}: {error})") from error


def _parsed_header(header: dict[str, str]) -> dict[str, Any]:
    if header.get("format") != "lasc_torch":
        raise ValueError("it is a safetensors file, but lasc_torch did not write it")
    version = int(header["format_version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version} and this release reads up to {FORMAT_VERSION}; "
            "upgrade lasc_torch"
        )
    return header | {"format_version": version, "model": json.loads(header["model"])}
