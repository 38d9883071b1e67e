"""How a command ends when it cannot finish: one message, an exit code, and nothing left behind."""

import functools
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from lasc_torch.cli.output import printing_last, progress_lines, say

_ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


class _Terminated(KeyboardInterrupt):
    """A signal's number as an exception, so that every `with` block cleans up as it does after Ctrl-C."""


def without_tracebacks(command: Callable[..., None]) -> Callable[..., None]:
    """Turn what a user can put right into one message, and warnings into one line each."""

    @functools.wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            with _signals_raising(), printing_last(), progress_lines(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                command(*args, **kwargs)
        except _Terminated as terminated:
            (number,) = terminated.args
            _exit("Terminated.", 128 + number)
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
def _signals_raising() -> Iterator[None]:
    # Python lets no other thread handle signals.
    is_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that is ignored, as under nohup, stays so.
    caught = [each for each in _ENDING_SIGNALS if is_main_thread and signal.getsignal(each) == signal.SIG_DFL]

    def terminate(number: int, _: object) -> NoReturn:
        # A scheduler may send the signal again, which must not cut the cleaning short.
        signal.signal(number, signal.SIG_IGN)
        raise _Terminated(number)

    for number in caught:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _is_the_users_to_mend(error: Exception) -> bool:
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        # Typer ends quietly when the reader of a pipe has gone.
        return not isinstance(error, BrokenPipeError)
    import torch

    from lasc_torch.backends.registry import BackendError

    # On a CPU, torch reports a failed allocation as a plain RuntimeError.
    return isinstance(error, BackendError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
