"""How a command ends when it cannot finish: one message, an exit code, and nothing left behind."""

import functools
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from lasc_torch.cli.output import say


class _Terminated(KeyboardInterrupt):
    """SIGTERM as an exception, so that every `with` block cleans up as it does after Ctrl-C."""


def without_tracebacks(command: Callable[..., None]) -> Callable[..., None]:
    """Turn what a user can put right into one message, and warnings into one line each."""

    @functools.wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            with _sigterm_raising(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                command(*args, **kwargs)
        except _Terminated:
            _exit("Terminated.", 128 + signal.SIGTERM)
        except KeyboardInterrupt:
            _exit("Interrupted.", 128 + signal.SIGINT)
        except Exception as error:
            if not _is_the_users_to_mend(error):
                raise
            _exit(f"Error: {str(error) or 'out of memory'}", 1)

    return guarded


def _exit(message: str, code: int) -> NoReturn:
    say(message)
    raise typer.Exit(code) from None


@contextmanager
def _sigterm_raising() -> Iterator[None]:
    def terminate(*_: object) -> NoReturn:
        # A scheduler may send the signal again, which must not cut the cleaning short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    # Python lets no other thread handle signals.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _is_the_users_to_mend(error: Exception) -> bool:
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        # Typer ends quietly when the reader of a pipe has gone.
        return not isinstance(error, BrokenPipeError)
    import torch

    from lasc_torch.backends.registry import BackendError

    # On a CPU, torch reports a failed allocation as a plain RuntimeError.
    return isinstance(error, BackendError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
