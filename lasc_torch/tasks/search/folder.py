"""A saved index: a folder with the model, the store of its codes, and the lock that writers take.

    model.safetensors      the features and the dictionary, and the name of their store
    codes-0123...cdef/     that store
    writers.lock

Each fit or refit names a store of its own, and the model is replaced last. So whenever a writer is killed,
the model lies beside codes that it made.
"""

import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from lasc_torch._support.files import PARTIAL_PREFIX, naming_a_full_disk, replacing, require_writable
from lasc_torch.storage.files import load_attributes, read_header
from lasc_torch.storage.forms import FILE_IN_A_FOLDER
from lasc_torch.tasks.search.contents import Contents
from lasc_torch.tasks.search.describing import Coder
from lasc_torch.tasks.search.gallery import Gallery
from lasc_torch.tasks.search.store import State, Store, Widths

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
    names = [path.name for path in folder.iterdir() if not path.name.startswith(PARTIAL_PREFIX)]
    if set(names) - {_LOCK} and not any(map(_STORE_NAME.fullmatch, names)):
        raise FileExistsError(f"cannot write {folder}: it holds files that are no index; name a new folder")
    require_writable(folder / FILE_IN_A_FOLDER)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Wait for other writers of a folder that is new, empty or an index. A failure leaves nothing behind."""
    require_room_for_index(folder)
    is_new = not folder.exists()
    with naming_a_full_disk(folder):
        folder.mkdir(exist_ok=True)
        try:
            with FileLock(folder / _LOCK):
                yield
        except BaseException:
            with suppress(OSError):
                if is_new and {path.name for path in folder.iterdir()} <= {_LOCK}:
                    shutil.rmtree(folder)
            raise


def read_contents(folder: Path) -> Contents:
    """What a saved index holds, less its network."""
    encoder, codec, store_name, n_fitted = load_attributes(
        folder, "encoder_", "codec_", "store_name_", "n_fitted_"
    )
    contents = Contents.empty(Coder(encoder, codec), store_name, n_fitted)
    contents.gallery.open(store_in(folder, store_name))
    return contents


def has_gone_another_way(folder: Path, store_name: str, gallery: Gallery) -> bool:
    """Whether the folder has other writers' changes that `gallery` cannot merge, as one side has refitted.

    Raises:
        OSError: If it has been built again.
    """
    visit, current = gallery.last_visit(folder), _store_of_the_model(folder)
    if visit is None or not (folder / FILE_IN_A_FOLDER).exists():
        return False
    known, earlier = visit
    if current == known == store_in(folder, store_name):
        return False
    found = _state_of(current)
    if current == known:
        return found is not None and found != earlier and not gallery.is_a_replaced_backup(known, found)
    if found is not None and found.follows(earlier):
        return True
    raise OSError(
        f"{folder} was built again after this index was opened, so their codes do not compare; "
        "open it again and repeat the change, or save to another folder"
    )


def write_index(folder: Path, store_name: str, gallery: Gallery, write_model: Callable[[Path], None]) -> None:
    """Write an index, within `writing`.

    Args:
        folder: Its real path.
        store_name: The name that the fit gave to its store.
        gallery: The codes.
        write_model: Writes the model to a file, atomically.
    """
    store, earlier_stores = store_in(folder, store_name), _stores(folder)
    current, model = _store_of_the_model(folder), folder / FILE_IN_A_FOLDER
    known, earlier = gallery.last_visit(folder) or (None, None)
    if known == current == store and earlier_stores == [store]:
        gallery.save(store)
        return
    is_a_refit = known == current != store and _state_of(current) == earlier
    try:
        with gallery.undone_on_failure(), replacing(model) as unfinished:
            write_model(unfinished)
            gallery.save(store, earlier if is_a_refit else None)
    finally:
        # What no model names was left by this writer or a killed one, or has just been replaced.
        named = _store_of_the_model(folder)
        spared = earlier_stores if named is None and model.exists() else [named]
        for path in set(_stores(folder)) - set(spared):
            shutil.rmtree(path)


def _store_of_the_model(folder: Path) -> Path | None:
    """None if there is no model of an index that can be read."""
    with suppress(FileNotFoundError, ValueError, KeyError):
        return store_in(folder, read_header(folder)["model"]["state"]["store_name_"])
    return None


def _state_of(store: Path | None) -> State | None:
    files = store and Store(store, Widths(0))
    return files.state() if files and files.exists() else None


def _stores(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _STORE_NAME.fullmatch(path.name)]
