"""Delimited text as people save it: finding the separator, the header and the first row of data.

pandas reads the table. What it must be told is found here, from the first rows:

    My features, 2024        a title, skipped
    id;kind;width;height     the header: the fullest row above the data
    7;cat;1,5;2              data; semicolons leave more of its text in numbers than commas do
"""

import csv
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Column = str | int
"""A column as users name it: by its header, or by its number counted from 1."""
Row = list[str]

_SEPARATORS = (";", "\t", ",", " ")
_ROWS_SAMPLED = 60
_MISSING = {"", "NA", "N/A", "#N/A", "NULL", "null", "None", "?"}


@dataclass(frozen=True)
class TextTable:
    """A table's rows of data, and its header.

    Attributes:
        frame: The cells, without blank rows and columns. A column's key is its place in the file, from 0.
        header: The name at each place, or nothing if the table has no header.
        decimal: The decimal mark of its numbers.
    """

    frame: "pd.DataFrame"
    header: Row
    decimal: str = "."

    @property
    def places(self) -> list[int]:
        """The places of the columns that hold anything."""
        return list(self.frame.columns)

    def name(self, place: int) -> str:
        """The column's header, or an empty string."""
        return self.header[place] if place < len(self.header) else ""

    def title(self, place: int) -> str:
        """What a user would type to name the column."""
        return self.name(place) or str(place + 1)

    def place(self, column: Column, flag: str) -> int:
        """The place of the column that the user named with `flag`."""
        place = find_column(self.header, column)
        if place not in self.places:
            titles = [self.title(place) for place in self.places]
            listed = ", ".join(titles if len(titles) <= 12 else [*titles[:8], "...", *titles[-3:]])
            raise ValueError(f"{flag} names {column!r}, and the columns that hold anything are {listed}")
        return place

    def places_named(self, names: Iterable[str]) -> list[int]:
        """The places of the columns whose header, in lower case, is one of `names`."""
        return [place for place in self.places if self.name(place).lower() in names]

    def text(self, place: int) -> list[str]:
        """A column's cells as text, without the spaces around them."""
        cells = self.frame[place]
        # One blank row is enough for pandas to read whole numbers as floats.
        if cells.dtype.kind == "f" and (cells % 1 == 0).all():
            return [str(int(cell)) for cell in cells]
        return cells.fillna("").astype(str).str.strip().tolist()


def find_column(header: Row, column: Column) -> int | None:
    """The place of a column. A number always counts from 1, even if the header holds numbers."""
    wanted = str(column).strip()
    if wanted.isdecimal():
        return int(wanted) - 1
    for spell in (str, str.casefold):
        places = [place for place, name in enumerate(header) if spell(name) == spell(wanted)]
        if len(places) > 1:
            raise ValueError(f"{len(places)} columns are called {wanted!r}; give the column's number, from 1")
        if places:
            return places[0]
    return None


def as_label(cell: str) -> str:
    """A label less the differences that no one sees: in accents' encoding, spaces and padding."""
    return unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ").rstrip("\0").strip()


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with a decimal point or a decimal comma."""
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return not cell.endswith(",")


def first_rows(file: Path, evidence: Callable[[Row], int]) -> tuple[str, list[Row]]:
    """The separator whose rows give the most `evidence`, and the file's first rows split by it."""
    splits = {separator: rows_split_by(file, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=lambda separator: sum(map(evidence, splits[separator])))
    return best, splits[best]


def digits_in(row: Row) -> int:
    """Evidence for a table of numbers: how much of a row of several cells lies in numbers."""
    return sum(len(cell) for cell in row if is_number(cell)) if len(row) > 1 else 0


def first_row_of_numbers(rows: Sequence[Row], names: Iterable[Column]) -> int:
    """The place of the first row of data in a table of numbers.

    Args:
        rows: The file's first rows.
        names: Columns that the user named. A row that holds such a name is the header.
    """
    words = {str(name).casefold() for name in names if not str(name).isdecimal()}
    filled = [row for row in rows if any(row)]
    later_rows = filled[len(filled) // 2 :]
    votes = Counter(place for row in later_rows for place, cell in enumerate(row) if is_number(cell))
    most_votes = max(votes.values(), default=0)
    numeric_places = [place for place, count in votes.items() if 2 * count >= most_votes]
    for place, row in enumerate(rows):
        cells = [row[i] for i in numeric_places if i < len(row) and row[i] not in _MISSING]
        mostly_numbers = 2 * sum(map(is_number, cells)) > len(cells)
        is_header = _is_pandas_header(row, rows[:place]) or any(cell.casefold() in words for cell in row)
        if mostly_numbers and not is_header:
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


def header_above(rows: Sequence[Row], start: int) -> Row:
    """The header of a table whose data start at `rows[start]`, or nothing."""
    header = max(rows[:start], key=lambda row: sum(map(bool, row)), default=[])
    if 2 * sum(map(bool, header)) < sum(map(bool, rows[start])):
        return []
    # np.savetxt writes its header as a comment.
    if header[:1] == ["#"] and len(header) > len(rows[start]):
        return header[1:]
    return [name.removeprefix("# ") for name in header]


def read_rows(file: Path, separator: str, start: int, **options: Any) -> "pd.DataFrame":
    """The rows from `start` on, less blank rows and columns. Only an empty cell counts as missing."""
    import pandas as pd

    frame = pd.read_csv(
        file,
        sep=r"\s+" if separator == " " else separator,
        header=None,
        skiprows=start,
        encoding="utf-8-sig",
        compression=None,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        **options,
    )
    for place in frame.select_dtypes(exclude=["number", "bool"]):
        frame[place] = frame[place].mask(frame[place].astype(str).str.isspace())
    return frame.dropna(how="all").dropna(how="all", axis=1)


def rows_split_by(file: Path, separator: str) -> list[Row]:
    """The file's first rows. A space stands for any run of white space."""
    with file.open(encoding="utf-8-sig") as text:
        lines = list(islice(text, _ROWS_SAMPLED))
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # Under the wrong separator a long line is one cell, beyond the longest that the module takes.
        return []
    return [[cell.strip() for cell in row] for row in rows]
