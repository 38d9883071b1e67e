"""A saved index: a folder with the model, the store of its codes, and the lock that writers take.

    model.safetensors      the features and the dictionary, and the name of their store
    codes-0123...cdef/     that store
    writers.lock

Each fit names a store of its own, and the model is replaced last. So whenever a writer is killed, the
model lies beside codes that it made.
"""

import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from lasc_torch._support.files import require_writable
from lasc_torch.storage.forms import FILE_IN_A_FOLDER
from lasc_torch.tasks.search.gallery import Gallery

_LOCK = "writers.lock"
_STORE_NAME = re.compile(r"codes-[0-9a-f]{32}")


def new_store_name() -> str:
    """A name that no other fit has."""
    return f"codes-{uuid.uuid4().hex}"


def store_in(folder: Path, store_name: str) -> Path:
    """The store's path. The name may come from a file, so it is checked."""
    if not _STORE_NAME.fullmatch(store_name):
        raise ValueError(f"{store_name!r} is no name of a folder of codes")
    return folder / store_name


def holds_an_index(folder: Path) -> bool:
    """Whether an index has been saved to `folder`."""
    return (folder / FILE_IN_A_FOLDER).exists() and bool(_stores(folder))


def require_room_for_index(folder: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an index."""
    if not folder.exists():
        require_writable(folder)
        return
    if not folder.is_dir():
        raise FileExistsError(
            f"cannot write {folder}: it is a file, and an index is a folder; choose another"
        )
    if not _stores(folder) and any(path.name != _LOCK for path in folder.iterdir()):
        raise FileExistsError(f"cannot write {folder}: it holds files that are no index; name a new folder")
    require_writable(folder / FILE_IN_A_FOLDER)


def save_index(folder: Path, store_name: str, gallery: Gallery, write_model: Callable[[Path], None]) -> None:
    """Write an index, after any other writer of that folder has finished.

    Args:
        folder: A new or empty folder, or one that holds an index.
        store_name: The name that the fit gave to its store.
        gallery: The codes.
        write_model: Writes the model to a file, atomically.
    """
    require_room_for_index(folder)
    folder.mkdir(exist_ok=True)
    store = store_in(folder, store_name).resolve()
    with FileLock(folder / _LOCK):
        is_an_update = gallery.store is not None and gallery.store.folder == store and holds_an_index(folder)
        if is_an_update and not store.exists():
            raise OSError(
                f"{folder} was built again after this index was opened, so their codes do not compare; "
                "open it again and repeat the change, or save to another folder"
            )
        gallery.save(store)
        # A second store is the mark of a write that was cut off before it had replaced the model.
        others = [path for path in _stores(folder) if path.name != store_name]
        if others or not is_an_update:
            write_model(folder / FILE_IN_A_FOLDER)
        for path in others:
            shutil.rmtree(path)


def _stores(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _STORE_NAME.fullmatch(path.name)]
