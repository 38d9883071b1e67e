"""The one place that chooses which backend runs an op.

A backend registers a function for each op that it covers, with the conditions under which that
function can run. The ops that it leaves out go to torch, which runs anywhere.
"""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

ROUNDINGS = ("float32", "tf32", "bfloat16")
"""The precisions that the Triton kernels have. They take `"int8"` to mean `"bfloat16"`."""
PRECISIONS = (*ROUNDINGS, "int8")


class BackendError(RuntimeError):
    """A backend was asked for by name, and cannot run. The message says why.

    Example:
        >>> import lasc_torch as lt
        >>> doubles = torch.randn(1, 20, 4, dtype=torch.float64)
        >>> try:
        ...     lt.VLAD(4, 2, backend="cpu").double().fit(doubles)
        ... except lt.BackendError as error:
        ...     print(str(error).partition(":")[0])
        backend='cpu' cannot run
    """


@dataclass(frozen=True)
class Job:
    """One call of an op, as far as a backend's conditions look at it."""

    op: str
    device: torch.device
    dtype: torch.dtype = torch.float32
    k: int = 1
    subspace_dim: int = 1


Condition = Callable[[Job], str | None]
"""Says why a job cannot run, or returns None if it can."""


@dataclass
class Entry:
    """A backend's function for one op. It is imported when it is first needed."""

    location: str
    conditions: tuple[Condition, ...]

    @cached_property
    def function(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(self.location)


@dataclass
class Backend:
    """One way to run ops.

    Attributes:
        name: What users pass as `backend=`.
        device_type: Where `"auto"` prefers it to torch.
        conditions: What all of its ops need.
        is_trusted: Asked before `"auto"` takes it for a job, and not when it is named.
        is_right_for: Asked likewise before each call, with its arguments. If not, torch takes the call.
    """

    name: str
    device_type: str | None = None
    conditions: tuple[Condition, ...] = ()
    is_trusted: Callable[[Job], bool] = lambda job: True
    is_right_for: Callable[[Job, tuple[Any, ...]], bool] | None = None
    entries: dict[str, Entry] = field(default_factory=dict)

    def register(self, op: str, location: str, *conditions: Condition) -> None:
        """Cover `op` with the function at `location`, which reads `package.module:function`."""
        self.entries[op] = Entry(location, conditions)

    def obstacle(self, job: Job) -> str | None:
        """The first reason why this backend cannot run `job`, or None if there is none."""
        of_the_op = self.entries[job.op].conditions if job.op in self.entries else ()
        for condition in (*self.conditions, *of_the_op):
            if reason := condition(job):
                return reason
        return None


BACKENDS: dict[str, Backend] = {}
_meaning_of_auto: ContextVar[str] = ContextVar("meaning_of_auto", default="auto")


def add_backend(backend: Backend) -> Backend:
    BACKENDS[backend.name] = backend
    return backend


def backend_names() -> tuple[str, ...]:
    """All that `backend=` may be."""
    return ("auto", *BACKENDS)


@contextmanager
def using(backend: str) -> Iterator[None]:
    """Let `"auto"` stand for `backend` in this block, so that one choice holds for all of a fit."""
    token = _meaning_of_auto.set(resolved(backend))
    try:
        yield
    finally:
        _meaning_of_auto.reset(token)


def resolved(backend: str) -> str:
    """`backend`, unless it is `"auto"` inside a `using` block that named another."""
    return _meaning_of_auto.get() if backend == "auto" else backend


def backend_for(job: Job, wanted: str = "auto") -> Backend:
    """The backend that runs `job`.

    Raises:
        BackendError: If `wanted` names a backend that cannot run it.
    """
    wanted = resolved(wanted)
    if wanted != "auto":
        named = BACKENDS[wanted]
        if reason := named.obstacle(job):
            raise BackendError(f"backend={wanted!r} cannot run: {reason}. Use backend='auto'.")
        return named if job.op in named.entries else BACKENDS["torch"]
    for backend in BACKENDS.values():
        offers = backend.device_type == job.device.type and job.op in backend.entries
        if offers and backend.obstacle(job) is None and backend.is_trusted(job):
            return backend
    return BACKENDS["torch"]


def choose(
    op: str, wanted: str, like: Tensor, dtype: torch.dtype | None = None, **sizes: int
) -> Callable[..., Any]:
    """The function that runs `op` on tensors with the device of `like` and, by default, its dtype."""
    job = Job(op, like.device, dtype or like.dtype, **sizes)
    backend = backend_for(job, wanted)
    is_right_for = backend.is_right_for
    if is_right_for is None or resolved(wanted) != "auto":
        return backend.entries[op].function

    def checked(*arguments: Any) -> Any:
        runner = backend if is_right_for(job, arguments) else BACKENDS["torch"]
        return runner.entries[op].function(*arguments)

    return checked


def in_float32(job: Job) -> str | None:
    """The condition of kernels that have one dtype."""
    if job.dtype != torch.float32:
        return f"the kernels compute in float32, not {job.dtype}"
    return None
