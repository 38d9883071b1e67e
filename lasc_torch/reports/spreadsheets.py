"""CSV files in which users' text stays text."""

import csv
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from lasc_torch._support.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Write a header and a line for each row. No cell is one that a spreadsheet would run as a formula.

    Text such as `=1+1` gains an apostrophe, which is the spreadsheets' mark for text. A `Path` gains `./`
    instead, so that it still names its file. A list is joined by semicolons, and NaN is left blank.

    Args:
        path: The file to write, atomically.
        rows: Each maps column names to its values.
        columns: Those that the header has even if there is no row.
    """
    columns = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    match value:
        case float() if math.isnan(value):
            return None
        case list() | tuple():
            # Where the semicolon separates cells, each item begins one.
            return ";".join(str(_cell(item)) for item in value)
        case PurePath() if _reads_as_formula(str(value)):
            return f"./{value}"
        case str() if _reads_as_formula(value):
            return f"'{value}"
        case _:
            return value


def _reads_as_formula(text: str) -> bool:
    # Some spreadsheets pass over white space, and take full-width signs for the plain ones.
    plain = unicodedata.normalize("NFKC", text).lstrip()
    return plain.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text)
