"""Each query's true matches among an index's images, from a table or from class folders."""

import os
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from lasc_torch.data.faults import naming
from lasc_torch.data.tables.reader import Sheet

_TABLE_FORM = "give a CSV file with the columns query and match, and a row for each true pair"


def truth_from_table(file: Path, queries: Sequence[Path], names: Sequence[str]) -> list[set[int]]:
    """Read a table whose rows each name a query and one or more of its true matches.

    Args:
        file: A table. Its paths are absolute, relative to it, or the end of only one image's path,
            such as a file's name. Further matches go in further rows or columns, or after a `;`.
        queries: The images that will be searched for.
        names: The index's images.

    Returns:
        For each query the rows of `names` that match it.
    """
    query_paths = _Paths(queries, file)
    index_paths = _Paths(names, file)
    true_rows: list[set[int]] = [set() for _ in queries]
    unknown_queries = []
    unknown_matches = []
    for query_cell, match_cells in _table_rows(file):
        place = query_paths.find(query_cell)
        if place is None:
            unknown_queries.append(query_cell)
            continue
        for cell in match_cells:
            row = index_paths.find(cell)
            if row is None:
                unknown_matches.append(cell)
            else:
                true_rows[place].add(row)
    faults = [
        f"{len(set(cells)):,} of its {what}, such as {cells[0]!r}, are not {where}"
        for cells, what, where in [
            (unknown_queries, "queries", "among those given"),
            (unknown_matches, "matches", "in the index"),
        ]
        if cells
    ]
    if not any(true_rows):
        raise ValueError(
            "; ".join([f"{file} pairs no query with an image of the index", *faults, _TABLE_FORM])
        )
    for fault in faults:
        warnings.warn(f"{file}: {fault}, and are passed over", stacklevel=2)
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
        folders = [unicodedata.normalize("NFC", part) for part in path.parent.parts]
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


def below_shared_folder(names: Sequence[str]) -> list[Path]:
    """The files' paths from the innermost folder that holds them all."""
    paths = [Path(os.path.abspath(name)) for name in names]
    shared = os.path.commonpath({path.parent for path in paths})
    return [path.relative_to(shared) for path in paths]


class _Paths:
    """Finds which of some files a cell of the table means."""

    def __init__(self, paths: Sequence[str | Path], table: Path) -> None:
        self._table = table
        self._paths = [Path(os.path.abspath(path)) for path in paths]
        self._place_of_file = {os.path.realpath(path): place for place, path in enumerate(self._paths)}
        self._places_by_name = defaultdict(list)
        for place, path in enumerate(self._paths):
            self._places_by_name[path.name].append(place)

    def find(self, cell: str) -> int | None:
        place = self._place_of_file.get(os.path.realpath(self._table.parent / cell))
        if place is not None:
            return place
        ending = Path(cell.replace("\\", "/"))
        namesakes = self._places_by_name.get(ending.name, [])
        places = [
            place for place in namesakes if self._paths[place].parts[-len(ending.parts) :] == ending.parts
        ]
        if len(places) > 1:
            raise ValueError(
                f"{cell!r} in {self._table} could be {self._paths[places[0]]} or {self._paths[places[1]]}; "
                "give more of its path"
            )
        return places[0] if places else None


def _table_rows(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Each row's query and matches. A first row in which no cell has a file's extension is a header."""
    with naming(file):
        # A semicolon also stands between matches, so it is the separator only if nothing else is.
        sheet = Sheet(file, ",\t", is_data=lambda row: len(row) > 1)
        frame = (sheet if any(len(row) > 1 for row in sheet.rows) else Sheet(file, ";")).read_ragged()
    rows = [[cell.strip() for cell in row] for row in frame.fillna("").to_numpy().tolist()]
    has_header = bool(rows) and not any(Path(cell).suffix for cell in rows[0])
    titles = [title.lower() for title in rows.pop(0)] if has_header else []
    query_column = next((column for column, title in enumerate(titles) if title.startswith("query")), 0)
    match_columns = [column for column, title in enumerate(titles) if title.startswith("match")]
    for row in rows:
        cells = dict(enumerate(row))
        query = cells.pop(query_column, "")
        matches = ";".join(cells.get(column, "") for column in match_columns or cells)
        yield query, [match.strip() for match in matches.split(";") if match.strip()]
