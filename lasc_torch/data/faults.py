"""One error for whatever goes wrong in a user's file, and one for the bad inputs among many."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

_MOST_NAMED = 10


class InputsError(ValueError):
    """Some inputs cannot be answered for. A command can then answer for the others.

    Attributes:
        inputs: The list that was examined.
        faults: For the place of each bad one in it, a message that names it and the cause.
    """

    inputs: Sequence[Any] = ()
    faults: Mapping[int, str] = {}

    @classmethod
    def among(cls, inputs: Sequence[Any], faults: Mapping[int, str], remedy: str) -> Self:
        """The error whose message has the first few faults, and then what to do."""
        lines = list(faults.values())[:_MOST_NAMED]
        if len(faults) > _MOST_NAMED:
            lines.append(f"... and {len(faults) - _MOST_NAMED:,} more")
        error = cls("\n".join([*lines, remedy]))
        error.inputs = inputs
        error.faults = faults
        return error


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
    except (PermissionError, ImportError, Warning):
        raise
    except Exception as error:
        raise ValueError(f"{file}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    """Why a file could not be read, as the end of a sentence."""
    if isinstance(error, OSError | ValueError | MemoryError | NotImplementedError):
        return getattr(error, "strerror", None) or str(error).strip() or "it is too large for the memory"
    return f"it is damaged or cut short ({type(error).__name__}: {error})"
