"""Results go to standard output, and everything else to standard error."""

import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

from lasc_torch._support.progress import logging_to
from lasc_torch.reports.spreadsheets import write_csv

Row = Mapping[str, Any]

# A program that reads the output needs each row on one line.
_WIDTH_OF_A_PIPE = 100_000
_held_lines: list[str] = []


@contextmanager
def printing_last() -> Iterator[None]:
    """Hold the results until the files are written, or that has failed: a pipe's reader may not stay."""
    try:
        yield
    finally:
        text = "".join(f"{line}\n" for line in _held_lines)
        _held_lines.clear()
        typer.echo(text, nl=False)


def print_line(line: str = "") -> None:
    """Print to standard output, when the command ends."""
    _held_lines.append(line)


def shows_progress() -> bool:
    """Progress bars are for a terminal, and would only fill a log."""
    return sys.stderr.isatty()


def progress_lines() -> AbstractContextManager[None]:
    """Where standard error goes to a log, print a line there now and then in place of the bars."""
    handler = logging.NullHandler() if shows_progress() else logging.StreamHandler(sys.stderr)
    handler.setLevel(logging.INFO)
    return logging_to(handler)


def printable(text: object) -> str:
    """`text` with its control characters spelt out, as those in a name must not reach the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def say(message: object) -> None:
    """Print to standard error."""
    lines = str(message).split("\n")
    with suppress(BrokenPipeError):
        typer.echo("\n".join(map(printable, lines)), err=True)


def print_json(result: Any) -> None:
    """Print strict JSON: a path becomes text, and a figure that is undefined becomes null."""
    print_line(json.dumps(_for_json(result), default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, for people. A header of empty titles is left out."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    has_header = any(header)
    table = Table(box=box.SIMPLE_HEAD if has_header else None, show_header=has_header, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print_line(line.rstrip())


def print_facts(facts: Row, as_json: bool) -> None:
    """Print one result: a line for each name and its value, or one JSON object."""
    if as_json:
        print_json(facts)
    else:
        print_table(["", ""], ((name.replace("_", " "), value) for name, value in facts.items()))


def print_rows(
    rows: Sequence[Row], as_json: bool, csv: Path | None = None, columns: Sequence[str] = ()
) -> None:
    """Print a line for each row, with tabs between its values and no header, or one JSON list.

    Args:
        rows: Each maps column names to numbers, text or paths.
        as_json: Whether `--json` was given.
        csv: A file that receives the rows too, under a header.
        columns: That header, in case there is no row.
    """
    if csv:
        write_csv(csv, rows, columns)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        print_line("\t".join(map(_cell, row.values())))


def print_study(summary: Row, table: tuple[Sequence[str], Any], out: Path, as_json: bool) -> None:
    """Print a study's summary as JSON, or its table's header and rows, and say where its report is."""
    if as_json:
        print_json(summary)
    else:
        print_table(*table)
    say(f"The report is {out / 'report.md'}")


def _cell(value: object) -> str:
    match value:
        case float():
            return "-" if math.isnan(value) else f"{value:.4g}"
        case {"class": name, **settings}:
            return f"{name}({_cell(settings)})"
        case Mapping():
            return ", ".join(f"{printable(name)}={_cell(item)}" for name, item in value.items())
        case [str(), *_]:
            return "; ".join(map(_cell, value))
        case [*numbers]:
            return f"[{', '.join(map(_cell, numbers))}]"
        case _:
            return printable(value)


def _for_json(value: Any) -> Any:
    match value:
        case Mapping():
            return {name: _for_json(item) for name, item in value.items()}
        case list() | tuple():
            return [_for_json(item) for item in value]
        case float() if not math.isfinite(value):
            return None
        case _:
            return value
