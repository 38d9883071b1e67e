"""Writing files so that a kill or a full disk leaves the earlier file whole, and no user's file is lost."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PARTIAL_PREFIX = ".partial-"

_BYTES_OF_A_FULL_DISK = 2**16
_LOCK = "writer.lock"
_UNFINISHED = "unfinished"


def require_writable(path: Path) -> None:
    """Refuse now a path whose writing would fail after the work."""
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device; give a file name")
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}; choose another folder") from error


def require_outside(output: Path, folders: Iterable[Path]) -> None:
    """Refuse an output, such as a folder of plots, that a later search of `folders` would take for data."""
    for folder in folders:
        if folder.is_dir() and lies_in(output, folder):
            steps = output.resolve().relative_to(folder.resolve()).parts
            # Searches pass over hidden entries.
            if not any(step.startswith(".") for step in steps):
                raise ValueError(
                    f"cannot write {output}: it lies in {folder}, where it would be taken for data; "
                    "choose a place outside that folder"
                )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once the block has succeeded.

    It lies in a hidden folder beside `path`, on which this process holds a lock. If the process is killed,
    the lock goes with it, and the next write into the same folder removes what is left.
    """
    require_writable(path)
    path = path.resolve()
    _remove_abandoned(path.parent)
    with ExitStack() as cleanup, naming_a_full_disk(path):
        # Once the lock is released, another writer may be removing the folder too.
        hidden = tempfile.TemporaryDirectory(
            prefix=PARTIAL_PREFIX, dir=path.parent, ignore_cleanup_errors=True
        )
        folder = Path(cleanup.enter_context(hidden))
        cleanup.enter_context(FileLock(folder / _LOCK))
        partial = folder / _UNFINISHED / path.name
        partial.parent.mkdir()
        partial.touch()
        usual_mode = (path if path.exists() else partial).stat().st_mode
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        # Some writers make their files private.
        partial.chmod(usual_mode)
        partial.replace(path)
    # The caller may now delete what the earlier file referred to. Not every system can flush a folder.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """If the block fails for lack of space, say so of `path`."""
    try:
        yield
    except Exception as error:
        # NumPy and safetensors report a short write with no error number, so the disk itself is asked.
        is_told = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if is_told or shutil.disk_usage(path.parent).free < _BYTES_OF_A_FULL_DISK:
            full = OSError(f"cannot write {path}: the disk is full; free some space")
            # An outer block can then tell the cause after the space has been given back.
            full.errno = errno.ENOSPC
            raise full from error
        raise


@contextmanager
def pinned(path: Path) -> Iterator[str]:
    """A name for a file that libraries can open, though its own is not UTF-8 or a writer replaces it."""
    with path.open("rb") as file:
        alias = f"/dev/fd/{file.fileno()}"
        yield alias if os.path.exists(alias) else str(path)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8. The bytes of file names that are not UTF-8 pass through."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")


def lies_in(path: Path, folder: Path) -> bool:
    """Whether `path` is below `folder`, once links are followed."""
    return path.resolve().is_relative_to(folder.resolve())


def _remove_abandoned(parent: Path) -> None:
    # A writer makes this inner folder only once it holds the lock.
    for unfinished in parent.glob(f"{PARTIAL_PREFIX}*/{_UNFINISHED}"):
        # A living writer's lock times out, and a folder may go at any moment.
        with suppress(OSError):
            with FileLock(unfinished.parent / _LOCK, blocking=False):
                pass
            shutil.rmtree(unfinished.parent)
