"""An index's codes on disk, written so that a kill at any moment leaves the earlier ones whole.

    state.json        {"generation": 3, "n_codes": 1010, "journal_bytes": 90210, "revision": 0, ...}
    3.codes           rows of little-endian float16, one for each slot
    3.details         rows of bytes beside them, if the index keeps its images' tokens
    3.journal         a line of JSON for each `Change`; `3.1.journal` in revision 1
    3.faiss           the approximate index, if one was asked for; it can be deleted

A writer first extends those files, and then replaces `state.json` in one step. Whatever
that does not count is the remains of a killed writer: readers never look at it, and the next writer
deletes it. What it does count is never changed, as readers have mapped it. Writers must hold the index's
lock, and readers need none.
"""

import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.files import write_text
from lasc_torch.bags import shared_with
from lasc_torch.tasks.search.catalog import Catalog, Change
from lasc_torch.tasks.search.moving import come_along

_TYPES: dict[str, np.dtype[Any]] = {"codes": np.dtype("<f2"), "details": np.dtype("u1")}
_REMEDY = "copy the index's whole folder again, or build it again"


class Records(NamedTuple):
    """What is stored of some images: float16 `codes` and uint8 `details`, a row for each."""

    codes: Tensor
    details: Tensor

    def rows(self, places: Any) -> "Records":
        """Those of some of the images."""
        return Records(self.codes[places], self.details[places])

    @classmethod
    def joined(cls, parts: Iterable["Records"]) -> "Records":
        """One after another."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Widths(NamedTuple):
    """The length of a row of each. An index that keeps no tokens has no details."""

    codes: int
    details: int = 0


class State(NamedTuple):
    """Which files are the current ones, and how much of each counts.

    A new journal takes a new `revision`, and new codes a new `generation`. `origin` is drawn when another
    collection takes the store's place. `home` is where the store lay, so that a move can be seen.
    """

    generation: int
    n_codes: int = 0
    journal_bytes: int = 0
    revision: int = 0
    origin: int = 0
    home: str = ""

    def follows(self, earlier: "State") -> bool:
        """Whether adding, removing and refitting alone can have led here from `earlier`."""
        now, then = ((each.generation, each.revision, each.n_codes) for each in (self, earlier))
        return self.origin == earlier.origin and now >= then


class Store:
    """The files of one index.

    Args:
        folder: Where they lie.
        widths: Those of its records.
    """

    def __init__(self, folder: Path, widths: Widths) -> None:
        self.folder = folder
        self._widths = widths._asdict()
        self._kinds = [kind for kind, width in self._widths.items() if width]

    def exists(self) -> bool:
        """Whether a first write has been completed."""
        return self._state_file.exists()

    def state(self) -> State:
        """What the last completed write left."""
        with _parsing(self._state_file) as file:
            stated = {"revision": 0, "origin": 0, "home": ""} | json.load(file)
            numbers = {name: checks.integer(name, stated[name], 0) for name in State._fields[:-1]}
            return State(**numbers, home=str(stated["home"]))

    def file(self, state: State, kind: str) -> Path:
        """The path of that generation's `"codes"`, `"details"`, `"journal"` or `"faiss"` file."""
        revision = f".{state.revision}" if state.revision and kind == "journal" else ""
        return self.folder / f"{state.generation}{revision}.{kind}"

    def read(self) -> tuple[State, Catalog, Records]:
        """The current state, with its catalogue and its mapped records."""
        while True:
            if not self.exists():
                raise FileNotFoundError(f"there is no {self._state_file}; {_REMEDY}")
            state = self.state()
            try:
                return state, self._replay(state), self.map(state)
            except FileNotFoundError as error:
                # A writer may have started new files since the state was read.
                if self.state() == state:
                    raise FileNotFoundError(f"there is no {error.filename}; {_REMEDY}") from error

    def map(self, state: State) -> Records:
        """The records of all slots, read from disk as they are used. They are read-only."""

        def mapped(kind: str) -> Tensor:
            shape = state.n_codes, self._widths[kind]
            if 0 in shape:
                return shared_with(np.empty(shape, _TYPES[kind]))
            _require_length(self.file(state, kind), self._n_bytes(state, kind))
            return shared_with(np.memmap(self.file(state, kind), _TYPES[kind], "r", shape=shape))

        return Records(*map(mapped, Records._fields))

    def append(self, state: State, changes: Sequence[Change], blocks: Iterable[Records]) -> State:
        """Write `changes` and their records after what `state` counts, and return the new state."""
        n_codes = state.n_codes
        try:
            with ExitStack() as stack:
                files = {
                    kind: stack.enter_context(_extending(self.file(state, kind), self._n_bytes(state, kind)))
                    for kind in self._kinds
                }
                for block in blocks:
                    for kind, file in files.items():
                        file.write(np.ascontiguousarray(getattr(block, kind).numpy(), _TYPES[kind]).data)
                    n_codes += len(block.codes)
            with _extending(self.file(state, "journal"), state.journal_bytes) as file:
                for change in changes:
                    file.write(json.dumps(vars(change)).encode() + b"\n")
                state = state._replace(n_codes=n_codes, journal_bytes=file.tell(), home=str(self.folder))
            write_text(self._state_file, json.dumps(state._asdict()))
        finally:
            self._delete_the_uncounted()
        return state

    def revise(self, state: State, changes: Sequence[Change], blocks: Iterable[Records]) -> State:
        """As `append`, but `changes` take the place of the whole journal."""
        return self.append(state._replace(revision=state.revision + 1, journal_bytes=0), changes, blocks)

    def rewrite(self, change: Change, blocks: Iterable[Records], after: State | None = None) -> State:
        """Replace all that is stored by one change. It is a new collection, unless it comes `after` one."""
        self.folder.mkdir(exist_ok=True)
        earlier = self.state() if self.exists() else after
        generation = earlier.generation + 1 if earlier else 0
        origin = after.origin if after else secrets.randbits(48)
        return self.append(State(generation, origin=origin), [change], blocks)

    def _delete_the_uncounted(self) -> None:
        lengths: dict[Path, float] = {}
        if self.exists():
            state = self.state()
            lengths |= {self.file(state, kind): self._n_bytes(state, kind) for kind in self._kinds}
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

    def _n_bytes(self, state: State, kind: str) -> int:
        return state.n_codes * self._widths[kind] * _TYPES[kind].itemsize

    def _replay(self, state: State) -> Catalog:
        path = self.file(state, "journal")
        _require_length(path, state.journal_bytes)
        with _parsing(path) as file:
            lines = file.read(state.journal_bytes).splitlines()
            catalog = Catalog(Change(**json.loads(line)) for line in lines)
            if set(map(len, catalog.columns)) != {state.n_codes}:
                raise ValueError(f"it does not name {state.n_codes} codes")
        if state.home in ("", str(self.folder)):
            return catalog
        entries = map(catalog.entry, catalog.slots.values())
        return catalog.relabelled(come_along(entries, state.home, str(self.folder)))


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
