"""Text tables that are mostly numbers: reading them, and turning columns into a matrix."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.tables.reader import (
    LABEL_NAMES,
    MISSING,
    Column,
    Row,
    Sheet,
    TextTable,
    find_column,
    is_number,
)

SUMMARY_WORD = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|median|std|min|max|count):?", re.IGNORECASE
)

_GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_FEWEST_ROWS_TO_SUM = 5
# `1/s` is a unit.
_STARTS_AS_A_NUMBER = re.compile(r"[-+<>~]?\.?\d(?!/)")


def read_number_table(
    file: Path, named: Sequence[Column] = (), text_names: Sequence[str] = LABEL_NAMES
) -> TextTable:
    """Read a table of numbers, less any rows of totals at its end.

    Args:
        file: As `Sheet` takes it.
        named: Columns that the user named. They are kept as text, so that `007` stays `007`.
        text_names: Headers, in lower case, of further columns to keep as text.
    """
    sheet = Sheet(file, is_data=has_numbers)
    rows = sheet.rows
    names = {*text_names, *(str(name).lower() for name in named if not str(name).isdecimal())}
    # A class may be called "target".
    names -= {cell.lower() for row in rows[(len(rows) + 1) // 2 :] for cell in row if has_numbers(row)}
    sound = _first_row_of_numbers(rows, names)

    def is_faulty(row: Row, is_below_a_header: bool) -> bool:
        cells = [cell for cell in row if cell]
        values = [cell for cell in cells if _STARTS_AS_A_NUMBER.match(cell) or cell.lower() in MISSING]
        if _is_pandas_header(row, rows[: rows.index(row)]):
            return False
        has_a_fraction = any(is_number(cell) and not cell.isdecimal() for cell in values)
        has_values = bool(values) if is_below_a_header else has_a_fraction or 2 * len(values) > len(cells)
        return has_values or sheet.repeats_a_cell(row, sound)

    header, start = sheet.layout(sound, names, is_faulty)
    if len(header) == len(rows[sound]) - 1 and _names_its_rows(rows[sound:]):
        header = ["", *header]
    text_places = {find_column(header, column) for column in named}
    text_places |= {place for place, name in enumerate(header) if name.lower() in text_names}
    numbers = [cell for row in rows[start:] for place, cell in enumerate(row) if place not in text_places]
    decimal = decimal_mark(numbers)
    as_text = dict.fromkeys(text_places - {None}, str)
    width = max(len(rows[start]), len(rows[sound]))
    frame = sheet.read(start, decimal=decimal, dtype=as_text, names=range(width))
    while _ends_in_totals(frame):
        warnings.warn(f"{file}: row {len(frame)} sums up the rows above it, and is left out", stacklevel=2)
        frame = frame.iloc[:-1].dropna(how="all", axis=1)
    return TextTable(frame, header, decimal)


def has_numbers(row: Row) -> bool:
    """Whether a row has several cells, and a number among them."""
    return len(row) > 1 and any(map(is_number, row))


def as_matrix(table: TextTable, places: Sequence[int]) -> NDArray[np.float64]:
    """The columns at `places` as numbers, or an error that names the first cell that is none."""
    if not places:
        raise ValueError("no column of features is left; check --id-columns and --label-column")
    frame = table.frame[list(places)]
    parsed = {place: _parsed(table, place) for place in frame.select_dtypes(exclude=["number", "bool"])}
    for place, column in parsed.items():
        frame[place] = column
    matrix = frame.to_numpy(np.float64)
    missing = np.isnan(matrix)
    if missing.any():
        row, column_number = np.unravel_index(missing.argmax(), missing.shape)
        raise ValueError(
            f"row {row + 1} is too short, or holds an empty cell or NaN in column "
            f"{table.title(places[column_number])}; mend or drop it"
        )
    return matrix


def _first_row_of_numbers(rows: Sequence[Row], names: Set[str]) -> int:
    """The place of the first row of data in a table of numbers.

    Args:
        rows: The file's first rows.
        names: Headers in lower case. A row that holds one is the header.
    """
    filled = [row for row in rows if any(row)]
    later_rows = filled[len(filled) // 2 :]
    votes = Counter(place for row in later_rows for place, cell in enumerate(row) if is_number(cell))
    most_votes = max(votes.values(), default=0)
    numeric_places = [place for place, count in votes.items() if 2 * count >= most_votes]
    for place, row in enumerate(rows):
        cells = [row[i] for i in numeric_places if i < len(row) and row[i].lower() not in {"", *MISSING}]
        mostly_numbers = 2 * sum(map(is_number, cells)) > len(cells)
        is_header = _is_pandas_header(row, rows[:place]) or any(cell.lower() in names for cell in row)
        if has_numbers(row) and mostly_numbers and not is_header:
            return place
    raise ValueError("no row holds two or more numbers split by commas, semicolons, tabs or spaces")


def _is_pandas_header(row: Row, above: Sequence[Row]) -> bool:
    """pandas calls columns without names 0, 1, 2 and so on. Below another header, such a row is data."""
    numbers = [cell for cell in row if is_number(cell)]
    if len(numbers) < 2 or numbers != [str(i) for i in range(len(numbers))]:
        return False
    for earlier in above:
        cells = [cell for cell in earlier if cell]
        is_in_words = len(cells) == sum(map(bool, row)) and not any(map(is_number, cells))
        if is_in_words or cells == numbers:
            return False
    return True


def _parsed(table: TextTable, place: int) -> list[float]:
    """A column that pandas left as text, because of one cell or of a row that has been dropped since."""
    other_mark = "." if table.decimal == "," else ","
    cells = [cell or "nan" for cell in table.text(place)]
    for row, cell in enumerate(cells):
        if other_mark in cell or not is_number(cell):
            title = table.title(place)
            raise ValueError(
                f"row {row + 1}, column {title} holds {cell!r}, which is not a number like the rest; "
                f"mend it or, if the column is no feature, name it in --id-columns or --label-column"
            )
    return [float(cell.replace(",", ".")) for cell in cells]


def _names_its_rows(rows: Sequence[Row]) -> bool:
    """R's `write.table` starts each row with its name or number, and gives that column no header."""
    names = [row[0] for row in rows if row]
    return names == [str(i + 1) for i in range(len(names))] or not any(map(is_number, names))


def decimal_mark(cells: Sequence[str]) -> str:
    """The one that these cells use. Commas that may stand between thousands are refused."""
    with_commas = [cell for cell in cells if "," in cell and is_number(cell)]
    if with_commas and all(map(_GROUPED_DIGITS.fullmatch, with_commas)):
        raise ValueError(
            f"{with_commas[0]} may have a decimal comma or a thousands comma; save it with decimal points"
        )
    return "," if with_commas else "."


def _ends_in_totals(frame: Any) -> bool:
    """Whether the last row says that it is a summary, or is the sum of the rest in most columns."""
    if len(frame) < 3:
        return False
    for _, cells in frame.select_dtypes(exclude=["number", "bool"]).items():
        last = cells.iloc[-1]
        # A class called "average" has more rows than one.
        if SUMMARY_WORD.fullmatch(str(last).strip()) and (cells == last).sum() == 1:
            return True
    numbers = frame.select_dtypes("number").to_numpy(np.float64)
    if len(numbers) <= _FEWEST_ROWS_TO_SUM:
        return False
    with np.errstate(all="ignore"):
        sums = numbers[:-1].sum(0)
        matches = np.isclose(numbers[-1], sums, rtol=1e-3, atol=0.01 * numbers[:-1].std(0))
    telling = (sums != 0) & np.isfinite(numbers[-1])
    return bool(matches[telling].sum() > max(1, telling.sum() / 2))
