"""Writing files so that a kill or a full disk leaves the earlier file whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def require_writable(path: Path) -> None:
    """Refuse now what would fail after the work."""
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device; give a file name")
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}; choose another folder") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` once the block has succeeded."""
    require_writable(path)
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.touch()
        usual = (path if path.exists() else partial).stat().st_mode
        yield partial
        # Some writers make their files private.
        partial.chmod(usual)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")
