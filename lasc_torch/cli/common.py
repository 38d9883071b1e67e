"""Options, output and error handling that the commands share."""

import functools
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
DeviceName = Annotated[
    str | None, typer.Option("--device", help="cpu, cuda or cuda:N.", show_default="CUDA when present")
]
SkipUnreadable = Annotated[
    bool, typer.Option("--skip-unreadable", help="List unreadable images and go on without them.")
]


def printable(text: object) -> str:
    """Control characters in a name must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(message: object) -> None:
    """To standard error."""
    typer.echo("\n".join(map(printable, str(message).split("\n"))), err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD if any(header) else None, show_header=any(header), pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 400).print(table)


def print_facts(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(facts))
    else:
        shown = {key: f"{v:.4g}" if isinstance(v, float) else v for key, v in facts.items()}
        print_table(["", ""], ((key.replace("_", " "), value) for key, value in shown.items()))


def numbers(name: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError as error:
        raise ValueError(f"{name} must be whole numbers with commas between; got {text!r}") from error


def _is_the_users_to_mend(error: Exception) -> bool:
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        return not isinstance(error, BrokenPipeError)
    import torch

    from lasc_torch.backends.registry import BackendError

    # On a CPU, torch reports a failed allocation as a plain RuntimeError.
    return isinstance(error, BackendError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def without_tracebacks(command: Callable[..., None]) -> Callable[..., None]:
    """Turn what a user can put right into one message, and warnings into one line each."""

    @functools.wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                command(*args, **kwargs)
        except KeyboardInterrupt:
            say("Interrupted.")
            raise typer.Exit(130) from None
        except Exception as error:
            if not _is_the_users_to_mend(error):
                raise
            say(f"Error: {str(error) or 'out of memory'}")
            raise typer.Exit(1) from None

    return guarded
