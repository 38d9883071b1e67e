"""Each query's true matches among an index's images, from a table or from class folders."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from lasc_torch.data.faults import naming
from lasc_torch.data.folders import as_text, below_shared_folder
from lasc_torch.data.tables.listed_files import names_a_file, resolved
from lasc_torch.data.tables.reader import Row, Sheet, TextTable, is_number
from lasc_torch.data.tables.roles import TICKS

_TABLE_FORM = "give a CSV file with the columns query and match, and a row for each true pair"
_GRADE_NAMES = ("relevance", "relevant", "rel", "grade", "is_match", "correct")
_DISTANCE_NAMES = ("distance", "metres", "meters", "offset", "rank")


def truth_from_table(file: Path, queries: Sequence[Path], names: Sequence[str]) -> list[set[int]]:
    """Read a table whose rows each name a query and one or more of its true matches.

    Args:
        file: A table. Its paths are absolute, relative to it, or the end of only one image's path,
            such as a file's name. Further matches go in further rows or columns, or after a `;`.
            A column of 0 and 1 says which pairs are true.
        queries: The images that will be searched for.
        names: The index's images.

    Returns:
        For each query the rows of `names` that match it.
    """
    query_paths = PathFinder(queries, file)
    index_paths = PathFinder(names, file)
    true_rows: list[set[int]] = [set() for _ in queries]
    with naming(file):
        for query_cell, match_cells, is_true in _table_rows(file, query_paths):
            place = query_paths.find(query_cell)
            if place is None and resolved(file.parent, query_cell).is_file():
                # A table may serve more queries than were given.
                continue
            if place is None:
                raise ValueError(f"its query {query_cell!r} is none of those given; mend or drop that row")
            for cell in match_cells:
                row = index_paths.find(cell)
                if row is None:
                    raise ValueError(f"its match {cell!r} is not in the index; add it, or drop that row")
                if is_true:
                    true_rows[place].add(row)
        if not any(true_rows):
            raise ValueError(f"it pairs no query with an image of the index; {_TABLE_FORM}")
    return true_rows


def truth_from_classes(
    queries: Sequence[Path], labels: Sequence[str], names: Sequence[str]
) -> list[set[int]]:
    """Take every other image of a query's class for a true match.

    An indexed image's class is the outermost of its folders that is named as one of `labels`, below the
    folder that all the index's images share.

    Args:
        queries: The images that will be searched for.
        labels: Their classes.
        names: The index's images.

    Returns:
        For each query the rows of `names` that match it.

    Example:
        >>> names = ["/photos/cat/1.jpg", "/photos/dog/2.jpg", "/photos/cat/night/3.jpg"]
        >>> truth_from_classes([Path("/new/cat/4.jpg")], ["cat"], names)
        [{0, 2}]
    """
    rows_of_class: dict[str, set[int]] = {label: set() for label in labels}
    for row, path in enumerate(below_shared_folder(names)):
        folders = [as_text(part) for part in path.parent.parts]
        label = next((folder for folder in folders if folder in rows_of_class), None)
        if label is not None:
            rows_of_class[label].add(row)
    if not any(rows_of_class.values()):
        raise ValueError(
            f"the index's images do not lie in class folders like the queries' {labels[0]!r}; "
            "give a table of true matches with --truth"
        )
    row_of_file = {os.path.realpath(name): row for row, name in enumerate(names)}
    own_rows = [row_of_file.get(os.path.realpath(query)) for query in queries]
    return [rows_of_class[label] - {own_row} for label, own_row in zip(labels, own_rows, strict=True)]


class PathFinder:
    """Finds which of some files a cell of the table means."""

    def __init__(self, paths: Sequence[str | Path], table: Path) -> None:
        self._table = table
        self._paths = [Path(os.path.abspath(path)) for path in paths]
        self._place_of_file = {os.path.realpath(path): place for place, path in enumerate(self._paths)}
        self._parts = [[as_text(part) for part in path.parts] for path in self._paths]
        self._places_by_name = defaultdict(list)
        for place, path in enumerate(self._paths):
            for name in {path.name, path.stem}:
                self._places_by_name[as_text(name).casefold()].append(place)

    def has_name(self, cell: str) -> bool:
        return as_text(cell).casefold() in self._places_by_name

    def place_of(self, path: Path) -> int | None:
        """That of a file, by whatever link it is named."""
        return self._place_of_file.get(os.path.realpath(path))

    def find(self, cell: str) -> int | None:
        """Accents may be encoded either way. Case and extension count only where they tell two apart."""
        place = self.place_of(resolved(self._table.parent, cell))
        if place is not None:
            return place
        ending = Path(as_text(cell).replace("\\", "/"))
        namesakes = self._places_by_name.get(ending.name.casefold(), [])
        tails = {place: Path(*self._parts[place][-len(ending.parts) :]) for place in namesakes}
        folder = str(ending.parent).casefold()
        alike = [place for place, tail in tails.items() if str(tail.parent).casefold() == folder]
        places = [place for place in alike if tails[place] == ending] or alike
        if len(places) > 1:
            raise ValueError(
                f"{cell!r} could be {self._paths[places[0]]} or {self._paths[places[1]]}; "
                "give more of its path"
            )
        return places[0] if places else None


def _table_rows(file: Path, queries: PathFinder) -> Iterator[tuple[str, list[str], bool]]:
    """Each row's query, its matches, and whether they are true ones."""
    # A semicolon also stands between matches, so it is the separator only if nothing else is.
    sheet = Sheet(file, ",\t", is_data=lambda row: len(row) > 1)
    filled = [row for row in sheet.rows if any(row)]
    if not any(len(row) > 1 for row in filled[len(filled) // 2 :]):
        sheet = Sheet(file, ";")

    def is_data(row: Row, is_below_a_header: bool = False) -> bool:
        return is_below_a_header or any(
            cell.isdecimal() or names_a_file(file.parent, cell) or queries.has_name(cell) for cell in row
        )

    sound = next((place for place, row in enumerate(sheet.rows) if len(row) > 1 and is_data(row)), None)
    if sound is None:
        return
    header, start = sheet.layout(sound, ("query", "match"), is_data)
    table = TextTable(sheet.read_ragged(start), header)
    titles = {place: table.name(place).lower() for place in table.places}
    query_place = next((place for place in titles if titles[place].startswith("query")), table.places[0])
    others = [place for place in table.places if place != query_place]
    marks = {place: found for place in others if (found := _marks(table, place)) and len(others) > 1}
    if len(marks) > 1:
        raise ValueError(f"the columns {', '.join(map(table.title, marks))} all mark the pairs; keep one")
    others = [place for place in others if place not in marks]
    matches = [
        table.text(place) for place in [each for each in others if titles[each].startswith("match")] or others
    ]
    are_true = next(iter(marks.values()), [True] * len(table.frame))
    for row, query in enumerate(table.filled(query_place, "query")):
        names = [name.strip() for column in matches for name in column[row].split(";")]
        yield query, list(filter(None, names)), are_true[row]


def _marks(table: TextTable, place: int) -> list[bool] | None:
    """Whether each pair is true, if the column says so in 0 and 1 or the like, or in grades of relevance."""
    name = table.name(place).lower()
    cells = [cell.lower() for cell in table.text(place)]
    values = [
        float(cell.replace(",", ".")) if is_number(cell) else TICKS.get(cell, math.nan) for cell in cells
    ]
    are_ticks = 2 * sum(value in (0, 1) for value in values) >= sum(map(bool, cells))
    if name in _DISTANCE_NAMES or not (are_ticks or name in _GRADE_NAMES):
        return None
    for row, value in enumerate(values):
        if value not in (0, 1) and not (name in _GRADE_NAMES and math.isfinite(value)):
            raise ValueError(
                f"row {row + 1} has no mark of 0 or 1 in column {table.title(place)}; "
                "mend it or, if the column is no mark, call it distance"
            )
    return [value > 0 for value in values]
