"""Writing files so that a kill or a full disk leaves the earlier file whole, and no user's file is lost."""

import errno
import os
import re
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

OutputKind = Literal["model", "codes", "table", "text", "page", "picture", "ONNX file"]

# How a file of each kind starts. An output may have any name, so only its content can tell.
_BEGINNINGS: dict[OutputKind, bytes] = {
    "model": rb'.{8}\{.*"format": ?"lasc_torch"',
    "codes": rb"\x93NUMPY",
    "table": rb"[^\0\n<{#]*,[^\0]*\Z",
    "text": rb"[^\0]*\Z",
    "page": rb"\s*(?i:<!doctype html)",
    "picture": rb"\x89PNG|\xff\xd8\xff",
    "ONNX file": rb"\x08[\x01-\x1f][\x12\x3a]",
}
_KINDS_BY_SUFFIX: dict[str, OutputKind] = {
    ".npy": "codes",
    ".csv": "table",
    ".txt": "text",
    ".html": "page",
    ".onnx": "ONNX file",
}
_BYTES_EXAMINED = 2**24
_PARTIAL_FOLDER = re.compile(r"\.partial-(?P<machine>[0-9a-f]{8})-(?P<pid>\d+)-\w+")
_BYTES_OF_A_FULL_DISK = 2**16
_SECONDS_UNTIL_ABANDONED = 24 * 3600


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


def require_safe_output(output: Path, inputs: Iterable[Path] = (), kind: OutputKind | None = None) -> None:
    """Refuse an output that cannot be written, or whose writing would harm the user's files.

    It may replace an earlier file of its own kind. It may not replace an input or a file of another kind,
    nor lie where it would be taken for an input next time.

    Args:
        output: The file to write.
        inputs: The files that the command reads, and the folders in which it found them.
        kind: What will be written. By default the name's suffix says, and any other suffix means a model.
    """
    require_writable(output)
    inputs = list(inputs)
    kind = kind or _KINDS_BY_SUFFIX.get(output.suffix.lower(), "model")
    if output.exists():
        if any(path.exists() and output.samefile(path) for path in inputs):
            raise FileExistsError(f"cannot write {output}: it is one of the inputs; choose another name")
        if not _is_replaceable(output, kind):
            raise FileExistsError(
                f"cannot write {output}: it holds something other than the {kind} that would replace it; "
                "choose another name, or delete it first"
            )
    namesakes = [path for path in inputs if path.suffix.lower() == output.suffix.lower() and path.is_file()]
    if namesakes:
        folders = [path for path in inputs if path.is_dir() and _lies_in(output, path)]
        searched = [folder for folder in folders if any(_lies_in(path, folder) for path in namesakes)]
        if searched and kind not in ("table", "text"):
            require_outside(output, searched)


def require_outside(output: Path, folders: Iterable[Path]) -> None:
    """Refuse an output, such as a folder of plots, that a later search of `folders` would take for data."""
    for folder in folders:
        if folder.is_dir() and _lies_in(output, folder):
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

    It lies in a hidden folder beside `path`, named after this process. If the process is killed, the next
    write into the same folder removes it.
    """
    require_writable(path)
    path = path.resolve()
    _remove_abandoned(path.parent)
    prefix = f".partial-{_this_machine()}-{os.getpid()}-"
    with ExitStack() as cleanup, _naming_a_full_disk(path):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent))
        partial = Path(folder, path.name)
        partial.touch()
        usual_mode = (path if path.exists() else partial).stat().st_mode
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        # Some writers make their files private.
        partial.chmod(usual_mode)
        partial.replace(path)


@contextmanager
def _naming_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # NumPy and safetensors report a short write with no error number, so the disk itself is asked.
        is_told = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if is_told or shutil.disk_usage(path.parent).free < _BYTES_OF_A_FULL_DISK:
            raise OSError(f"cannot write {path}: the disk is full; free some space") from error
        raise


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8. The bytes of file names that are not UTF-8 pass through."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")


def _is_replaceable(file: Path, kind: OutputKind) -> bool:
    with file.open("rb") as stream:
        beginning = stream.read(_BYTES_EXAMINED)
    return not beginning or re.match(_BEGINNINGS[kind], beginning, re.DOTALL) is not None


def _lies_in(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _this_machine() -> str:
    """A tag that processes share only if they see each other's ids: on one host, and in one container."""
    identity = socket.gethostname()
    with suppress(OSError):
        identity += os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(identity.encode()):08x}"


def _remove_abandoned(parent: Path) -> None:
    """Remove what dead processes left. Another machine's process counts as dead after a day of silence."""
    import psutil

    for folder in parent.glob(".partial-*"):
        owner = _PARTIAL_FOLDER.fullmatch(folder.name)
        if owner is None:
            continue
        # Its owner may finish, or another process remove it, at any moment.
        with suppress(OSError):
            if owner["machine"] == _this_machine():
                is_abandoned = not psutil.pid_exists(int(owner["pid"]))
            else:
                last_write = max(entry.stat().st_mtime for entry in (folder, *folder.iterdir()))
                is_abandoned = time.time() - last_write > _SECONDS_UNTIL_ABANDONED
            if is_abandoned:
                shutil.rmtree(folder)
