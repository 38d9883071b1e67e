"""One error for whatever goes wrong in a user's file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Turn any failure of the block into a `ValueError` that starts with the file's name.

    A parser that meets a damaged file may raise an error of any type, so every type is caught.
    """
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}; check the path")
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: it is not UTF-8 text; save it as CSV UTF-8") from error
    except (PermissionError, Warning):
        raise
    except Exception as error:
        raise ValueError(f"{file}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    """Why a file could not be read, as the end of a sentence."""
    if isinstance(error, OSError | ValueError | MemoryError | NotImplementedError):
        return getattr(error, "strerror", None) or str(error).strip() or "it is too large for the memory"
    return f"it is damaged or cut short ({type(error).__name__}: {error})"
