"""An index's codes on disk, written so that a kill at any moment leaves the earlier ones whole.

    state.json        {"generation": 3, "n_codes": 1010, "journal_bytes": 90210, "revision": 0, "origin": 71}
    3.codes           rows of little-endian float16, one for each slot
    3.journal         a line of JSON for each `Change`; `3.1.journal` in revision 1
    3.faiss           the approximate index, if one was asked for; it can be deleted

A writer first extends the codes and the journal, and then replaces `state.json` in one step. Whatever
that does not count is the remains of a killed writer: readers never look at it, and the next writer
deletes it. What it does count is never changed, as readers have mapped it. Writers must hold the index's
lock, and readers need none.
"""

import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.files import write_text
from lasc_torch.learning.estimator import as_tensor
from lasc_torch.tasks.search.catalog import Catalog, Change

_CODE_TYPE = np.dtype("<f2")
_REMEDY = "copy the index's whole folder again, or build it again"


class State(NamedTuple):
    """Which files are the current ones, and how much of each counts.

    A new journal takes a new `revision`, and new codes a new `generation`. `origin` is drawn when another
    collection takes the store's place.
    """

    generation: int
    n_codes: int = 0
    journal_bytes: int = 0
    revision: int = 0
    origin: int = 0

    def follows(self, earlier: "State") -> bool:
        """Whether adding and removing alone can have led here from `earlier`."""
        now, then = ((each.generation, each.revision, each.n_codes) for each in (self, earlier))
        return self.origin == earlier.origin and now >= then


class Store:
    """The files of one index.

    Args:
        folder: Where they lie.
        width: The length of a code.
    """

    def __init__(self, folder: Path, width: int) -> None:
        self.folder = folder
        self.width = width

    def exists(self) -> bool:
        """Whether a first write has been completed."""
        return self._state_file.exists()

    def state(self) -> State:
        """What the last completed write left."""
        with _parsing(self._state_file) as file:
            stated = {"revision": 0, "origin": 0} | json.load(file)
            return State(*(checks.integer(name, stated[name], 0) for name in State._fields))

    def file(self, state: State, kind: str) -> Path:
        """The path of that generation's `"codes"`, `"journal"` or `"faiss"` file."""
        revision = f".{state.revision}" if state.revision and kind == "journal" else ""
        return self.folder / f"{state.generation}{revision}.{kind}"

    def read(self) -> tuple[State, Catalog, Tensor]:
        """The current state, with its catalogue and its mapped codes."""
        while True:
            if not self.exists():
                raise FileNotFoundError(f"there is no {self._state_file}; {_REMEDY}")
            state = self.state()
            try:
                return state, self._replay(state), self.map_codes(state)
            except FileNotFoundError as error:
                # A writer may have started new files since the state was read.
                if self.state() == state:
                    raise FileNotFoundError(f"there is no {error.filename}; {_REMEDY}") from error

    def map_codes(self, state: State) -> Tensor:
        """The codes of all slots, `(slots, width)`, read from disk as they are used. They are read-only."""
        if state.n_codes == 0:
            return torch.empty(0, self.width, dtype=torch.float16)
        path = self.file(state, "codes")
        _require_length(path, self._code_bytes(state))
        mapped = np.memmap(path, _CODE_TYPE, "r", shape=(state.n_codes, self.width))
        return as_tensor(mapped, torch.device("cpu"))

    def append(self, state: State, changes: Sequence[Change], codes: Iterable[Tensor]) -> State:
        """Write `changes` and float16 `codes` after what `state` counts, and return the new state."""
        n_codes = state.n_codes
        try:
            with _extending(self.file(state, "codes"), self._code_bytes(state)) as file:
                for block in codes:
                    file.write(np.ascontiguousarray(block.numpy(), _CODE_TYPE).data)
                    n_codes += len(block)
            with _extending(self.file(state, "journal"), state.journal_bytes) as file:
                for change in changes:
                    file.write(json.dumps(vars(change)).encode() + b"\n")
                state = state._replace(n_codes=n_codes, journal_bytes=file.tell())
            write_text(self._state_file, json.dumps(state._asdict()))
        finally:
            self._delete_the_uncounted()
        return state

    def revise(self, state: State, changes: Sequence[Change], codes: Iterable[Tensor]) -> State:
        """As `append`, but `changes` take the place of the whole journal."""
        return self.append(state._replace(revision=state.revision + 1, journal_bytes=0), changes, codes)

    def rewrite(self, change: Change, codes: Iterable[Tensor], origin: int | None = None) -> State:
        """Replace all that is stored by one change and its codes. By default they are a new collection."""
        self.folder.mkdir(exist_ok=True)
        generation = self.state().generation + 1 if self.exists() else 0
        origin = secrets.randbits(48) if origin is None else origin
        return self.append(State(generation, origin=origin), [change], codes)

    def _delete_the_uncounted(self) -> None:
        lengths: dict[Path, float] = {}
        if self.exists():
            state = self.state()
            lengths[self.file(state, "codes")] = self._code_bytes(state)
            lengths[self.file(state, "journal")] = state.journal_bytes
            lengths[self.file(state, "faiss")] = math.inf
        for path in self.folder.glob("[0-9]*.*"):
            if path not in lengths:
                path.unlink(missing_ok=True)
            elif path.stat().st_size > lengths[path]:
                os.truncate(path, int(lengths[path]))

    @property
    def _state_file(self) -> Path:
        return self.folder / "state.json"

    def _code_bytes(self, state: State) -> int:
        return state.n_codes * self.width * _CODE_TYPE.itemsize

    def _replay(self, state: State) -> Catalog:
        path = self.file(state, "journal")
        _require_length(path, state.journal_bytes)
        with _parsing(path) as file:
            lines = file.read(state.journal_bytes).splitlines()
            catalog = Catalog(Change(**json.loads(line)) for line in lines)
            if not catalog.n_slots == len(catalog.names) == len(catalog.stamps) == state.n_codes:
                raise ValueError(f"it does not name {state.n_codes} codes")
        return catalog


def _require_length(path: Path, n_bytes: int) -> None:
    if path.stat().st_size < n_bytes:
        raise ValueError(f"{path} is cut short; {_REMEDY}")


@contextmanager
def _parsing(path: Path) -> Iterator[BinaryIO]:
    """Open a file for reading, and blame the file for what cannot be understood."""
    try:
        with path.open("rb") as file:
            yield file
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}); {_REMEDY}") from error


@contextmanager
def _extending(path: Path, n_bytes: int) -> Iterator[BinaryIO]:
    """Open a file for writing after its first `n_bytes`, and see that what is written reaches the disk."""
    with path.open("ab") as file:
        _require_length(path, n_bytes)
        file.truncate(n_bytes)
        file.seek(n_bytes)
        yield file
        file.flush()
        os.fsync(file.fileno())
