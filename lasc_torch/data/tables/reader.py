"""The one reader of tables. CleverCSV finds the separator and pandas reads, be it text or a workbook.

Each kind of table says at which row its data start, as that depends on what its columns mean:

    My features, 2024        a title, skipped
    id;kind;width;height     the header: the fullest row above the data
    7;cat;1,5;2              data
"""

import csv
import functools
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BytesIO, StringIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import pandas as pd

Column = str | int
"""A column as users name it: by its header, or by its number counted from 1."""
Row = list[str]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
LABEL_NAMES = ("label", "labels", "class", "classes", "target", "category")
MISSING = frozenset({"na", "n/a", "nan", "<na>", "null", "none", "?", "#n/a", "#value!", "#ref!", "#div/0!"})
"""What programs and people write where they have no value, in lower case."""
MARKS = ",;\t"
"""The separators besides the space."""
NO_SEPARATOR = "\N{INFORMATION SEPARATOR ONE}"

_ROWS_SAMPLED = 60
_CHARACTERS_SNIFFED = 2**16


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

    def role(self, column: Column | None, flag: str, usual_names: Iterable[str]) -> int | None:
        """The place of the column that the user named with `flag`, or else of the one with a usual name."""
        places = self.places_named(usual_names) if column is None else [self.place(column, flag)]
        if len(places) > 1:
            raise ValueError(f"choose among the columns {', '.join(map(self.title, places))} with {flag}")
        return places[0] if places else None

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

    def filled(self, place: int, what: str) -> list[str]:
        """A column as labels, of which none may be blank. `what` is a cell's meaning, such as "group"."""
        cells = [as_label(cell) for cell in self.text(place)]
        if "" in cells:
            row = cells.index("") + 1
            raise ValueError(
                f"row {row} has no {what} in column {self.title(place)}; fill it in or drop the row"
            )
        return cells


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


class Sheet:
    """A table's file, of which the first rows have been looked at.

    Args:
        file: UTF-8 text, or a workbook with one sheet that holds anything.
        separators: What may split a row of text. A space stands for any run of white space.
        is_data: Whether a row could be one of this kind of table. A separator that gives none is ruled
            out, as cells hold these marks too: `cat;dog`, `1,5` and `my photo.jpg`.

    Attributes:
        rows: The first rows, without the spaces around their cells.
    """

    def __init__(
        self, file: Path, separators: str = MARKS + " ", is_data: Callable[[Row], bool] = any
    ) -> None:
        self._file = file
        self._workbook = _as_csv(file.read_bytes()) if file.suffix.lower() in WORKBOOK_SUFFIXES else None
        with self._open() as text:
            lines = list(islice(text, _ROWS_SAMPLED))
        self._separator = _separator(lines, separators, is_data) if self._workbook is None else ","
        self.rows = _split(lines, self._separator)

    def layout(
        self, sound: int, names: Iterable[str], is_faulty: Callable[[Row, bool], bool]
    ) -> tuple[Row, int]:
        """The header, or nothing, and the place of the first row of data, be it sound or faulty.

        Args:
            sound: The place of the first row that is data beyond doubt.
            names: Headers in lower case. A row that holds one is no data.
            is_faulty: Whether a row above `sound` is data too. It is told if a header lies above the row.
        """
        above = self.rows[:sound]
        width = sum(map(bool, self.rows[sound]))
        ranks = {}
        for place, row in enumerate(above):
            is_named = any(cell.lower() in names for cell in row)
            if 2 * sum(map(bool, row)) >= width and (is_named or not is_faulty(row, False)):
                ranks[place] = is_named, sum(map(bool, row))
        place = max(ranks, key=ranks.__getitem__, default=-1)
        header = above[place] if ranks else []
        faulty = (i for i in range(place + 1, sound) if any(above[i]) and is_faulty(above[i], bool(header)))
        # np.savetxt writes its header as a comment.
        if header[:1] == ["#"] and len(header) > len(self.rows[sound]):
            header = header[1:]
        return [name.removeprefix("# ") for name in header], next(faulty, sound)

    def repeats_a_cell(self, row: Row, start: int) -> bool:
        """Whether a cell comes again in its column from `start` on, as a label does."""
        pairs = (pair for later in self.rows[start:] for pair in zip(row, later, strict=False))
        return any(cell and cell == other for cell, other in pairs)

    def read(self, start: int = 0, **options: Any) -> "pd.DataFrame":
        """The rows from `start` on, less blank rows and columns. Only an empty cell counts as missing."""
        import pandas as pd

        with self._open() as text:
            frame = pd.read_csv(
                text,
                sep=r"\s+" if self._separator == " " else self._separator,
                header=None,
                skiprows=start,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **options,
            )
        for place in frame.select_dtypes(exclude=["number", "bool"]):
            frame[place] = frame[place].mask(frame[place].astype(str).str.isspace())
        return frame.dropna(how="all").dropna(how="all", axis=1)

    def read_text(self, start: int = 0, **options: Any) -> "pd.DataFrame":
        """The same with every cell as text. A row may be longer than the first."""
        return self.read(start, dtype=str, names=range(max([1, *map(len, self.rows[start:])])), **options)

    def read_ragged(self, start: int) -> "pd.DataFrame":
        """The same, where any row may be the longest."""
        with self._open() as text:
            width = max([1, *map(len, _split(list(text), self._separator))])
        return self.read(start, dtype=str, names=range(width))

    def n_lines(self) -> int:
        """How many lines the whole has, blank ones too."""
        with self._open() as text:
            return sum(1 for _ in text)

    def _open(self) -> TextIO:
        return self._file.open(encoding="utf-8-sig") if self._workbook is None else StringIO(self._workbook)


def _separator(lines: list[str], separators: str, is_data: Callable[[Row], bool]) -> str:
    # The space in `a.png,benign,patient 1` splits nothing.
    unquoted = [re.sub('"[^"]*"', "", line).split() for line in lines if line.strip()]
    n_marked = sum(any(re.search("[,;]", word) and not is_number(word) for word in row) for row in unquoted)
    if 2 * n_marked > len(unquoted):
        separators = separators.strip(" ") or separators
    possible = [mark for mark in separators if any(map(is_data, _split(lines, mark)))] or list(separators)
    if len(possible) == 1:
        return possible[0]
    import clevercsv

    # Padding would pass for empty cells, and the time grows with the sample.
    rows = [re.sub("[ \0]+", " ", line).strip(" \n") for line in lines if line.strip(MARKS + " \n")]
    n_rows = max(3, _CHARACTERS_SNIFFED // max([1, *map(len, rows)]))
    dialect = clevercsv.Sniffer().sniff("\n".join(rows[-n_rows:]), delimiters=possible) if rows else None
    return (dialect and dialect.delimiter) or NO_SEPARATOR


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # Under the wrong separator a long line is one cell, beyond the longest that the module takes.
        return []
    return [[cell.strip() for cell in row] for row in rows]


@functools.lru_cache(maxsize=2)
def _as_csv(workbook: bytes) -> str:
    """Parsing a workbook is slow, and a command looks at it several times to learn what it holds."""
    import pandas as pd

    # openpyxl warns of the styles and extensions that it passes over, and the cells do not depend on those.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        sheets = pd.read_excel(
            BytesIO(workbook), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if len(filled) > 1:
        raise ValueError(f"it has the sheets {', '.join(filled)}; save the one with the table by itself")
    return "".join(sheet.to_csv(header=False, index=False, lineterminator="\n") for sheet in filled.values())
