"""A table that lists files, with their labels and groups."""

import ast
import os
import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lasc_torch.data.faults import naming
from lasc_torch.data.folders import FEATURE_FILES, IMAGES, split_named
from lasc_torch.data.samples import Columns, Samples
from lasc_torch.data.tables.columns import is_id
from lasc_torch.data.tables.labels import warn_of_spellings
from lasc_torch.data.tables.reader import (
    LABEL_NAMES,
    MARKS,
    WORKBOOK_SUFFIXES,
    Column,
    Row,
    Sheet,
    TextTable,
    as_label,
)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_PATH_NAMES = ("path", "file", "filename", "filepath", "file_name", "file_path", "image", "image_path")
_INPUT_SUFFIXES = tuple(IMAGES.suffixes | FEATURE_FILES.suffixes)


def is_table(path: Path) -> bool:
    """Whether `path` is a table, to judge by its name."""
    return path.suffix.lower() in _TABLE_SUFFIXES and not path.is_dir()


def read_path_table(file: Path, columns: Columns, with_labels: bool = True) -> Samples:
    """Read a table of images or feature files, whose paths are absolute or relative to its folder.

    The paths are by default in the column that names files, and the labels in the one called `label` or
    the like, or else the only one left. Several labels go in one cell, split by `;` or `|`; in several rows;
    or in a 0/1 column for each class.
    """
    with naming(file):
        table = _read(file)
        path_place = _path_place(file, table, columns.path)
        paths = [_resolved(file, cell) for cell in table.filled(path_place, "path")]
        group_place = table.role(columns.group, "--group-column", ["group"])
        others = [place for place in table.places if place not in (path_place, group_place)]
        label_places = _label_places(table, others, columns.label) if with_labels else []
        if columns.group is None and label_places == [group_place]:
            group_place = None
        groups = None if group_place is None else table.filled(group_place, "group")
        label_sets = _label_sets(file, table, label_places) if label_places else None
        if with_labels:
            _warn_of_splits(file, table)
        rows_of_path = _rows_by_path(file, paths, groups)
        labels = label_sets and _labels_by_path(label_sets, list(rows_of_path.values()))
    paths = list(rows_of_path)
    groups = groups and [groups[rows[0]] for rows in rows_of_path.values()]
    unused = [table.title(place) for place in others if place not in label_places]
    return Samples(paths, paths, _are_feature_files(paths), labels, groups, (file,), unused)


def _are_feature_files(paths: Sequence[Path]) -> bool:
    examples = {FEATURE_FILES.includes(path): path for path in paths}
    if len(examples) > 1:
        raise ValueError(
            f"{examples[True]} is a feature file and {examples[False]} is not; list files of one kind"
        )
    return True in examples


def names_a_file(file: Path, cell: str) -> bool:
    """Whether a cell of the table `file` is an existing file, or has the extension of an input."""
    return cell.lower().endswith(_INPUT_SUFFIXES) or _exists(file, cell)


def _resolved(file: Path, cell: str) -> Path:
    """The file that a cell names, though the table may have been written on Windows or macOS."""
    forward = cell.replace("\\", "/")
    spellings = (cell, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward))
    paths = (file.parent / os.path.expanduser(spelling) for spelling in spellings)
    return next(filter(os.path.exists, paths), file.parent / forward)


def _exists(file: Path, cell: str) -> bool:
    return os.path.isfile(_resolved(file, cell))


def _read(file: Path) -> TextTable:
    def has_a_file(row: Row) -> bool:
        return any(_exists(file, cell) for cell in row)

    # A name may hold spaces, so they split a row only if no file is found otherwise.
    sheets = (Sheet(file, separators, has_a_file) for separators in (MARKS, " "))
    sheet = next((sheet for sheet in sheets if any(map(has_a_file, sheet.rows))), None)
    if sheet is None:
        names = [cell for row in Sheet(file, MARKS).rows for cell in row if names_a_file(file, cell)]
        example = f", such as {_resolved(file, names[0])}" if names else ""
        raise ValueError(
            f"its first rows name no file that exists{example}; give paths with their extensions, "
            "absolute or relative to the table's folder"
        )
    start = next(
        place for place, row in enumerate(sheet.rows) if any(names_a_file(file, cell) for cell in row)
    )
    table = TextTable(sheet.read_text(start), sheet.header_above(start))
    if table.header and table.places[-1] >= len(table.header):
        raise ValueError(
            "some rows have more cells than the header; put several labels in one cell, in quotes"
        )
    return table


def _path_place(file: Path, table: TextTable, column: Column | None) -> int:
    if column is not None:
        return table.place(column, "--path-column")
    places = [place for place in table.places if any(_exists(file, cell) for cell in table.text(place)[:60])]
    named = [place for place in table.places_named(_PATH_NAMES) if place in places]
    if len(named or places) != 1:
        titles = " and ".join(map(table.title, places))
        raise ValueError(f"the columns {titles} all name files; choose one with --path-column")
    return (named or places)[0]


def _label_places(table: TextTable, candidates: Sequence[int], column: Column | None) -> list[int]:
    """The labels' column; or a column of 0 and 1 for each class; or nothing."""
    if column is not None:
        return [table.place(column, "--label-column")]
    places = table.places_named(LABEL_NAMES) or list(candidates)
    if len(places) > 1:
        places = [place for place in places if not is_id(table, place)] or places
    are_ticks = table.header and all(set(table.text(place)) <= {"0", "1", "0.0", "1.0"} for place in places)
    if len(places) > 1 and not are_ticks:
        titles = ", ".join(map(table.title, places))
        raise ValueError(f"any of the columns {titles} could hold the labels; choose one with --label-column")
    return places


def _label_sets(file: Path, table: TextTable, places: Sequence[int]) -> list[list[str]]:
    """The labels of each row."""
    if len(places) > 1:
        names = [table.name(place) for place in places]
        rows = zip(*map(table.text, places), strict=True)
        return [[name for name, tick in zip(names, row, strict=True) if float(tick)] for row in rows]
    cells = [as_label(cell) for cell in table.text(places[0])]
    spellings = dict.fromkeys(cells)
    # "cat,dog" is two labels if "cat" also stands alone, while "Paris, Texas" is otherwise one.
    lists = [
        cell
        for cell in spellings
        if "," in cell and any(part.strip() in spellings for part in cell.split(","))
    ]
    if lists:
        warnings.warn(f"{file}: {lists[0]!r} is taken for several labels; put ; between labels", stacklevel=3)
    label_sets = [_labels_in(cell, "[;|,]" if lists else "[;|]") for cell in cells]
    classes = dict.fromkeys(label for labels in label_sets for label in labels)
    warn_of_spellings(file, classes)
    for label in classes:
        words = label.split()
        if "," in label or (len(words) > 1 and all(word in classes for word in words)):
            warnings.warn(f"{file}: {label!r} is taken for one label; put ; between labels", stacklevel=3)
            break
    return label_sets


def _labels_in(cell: str, marks: str) -> list[str]:
    # pandas saves a column of lists as ['cat', 'dog'].
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError):
            return [str(label) for label in ast.literal_eval(cell)]
    return [label.strip() for label in re.split(marks, cell) if label.strip()]


def _warn_of_splits(file: Path, table: TextTable) -> None:
    for place in table.places:
        cells = set(table.text(place))
        splits = {split_named(cell) for cell in cells}
        if (
            len(cells) == len(splits) > 1
            and None not in splits
            and not any(names_a_file(file, cell) for cell in cells)
        ):
            warnings.warn(
                f"{file}: column {table.title(place)} divides the rows into {' and '.join(sorted(cells))}, "
                "but all of them are used; give a table for each part",
                stacklevel=3,
            )


def _rows_by_path(file: Path, paths: Sequence[Path], groups: Sequence[str] | None) -> dict[Path, list[int]]:
    rows_of_path: dict[Path, list[int]] = {}
    for row, path in enumerate(paths):
        rows_of_path.setdefault(path, []).append(row)
    repeated = {path: rows for path, rows in rows_of_path.items() if len(rows) > 1}
    for path, rows in repeated.items():
        if groups and len({groups[row] for row in rows}) > 1:
            raise ValueError(f"{path} is listed in two groups; give it one")
    if repeated:
        warnings.warn(
            f"{file}: {len(repeated)} files, such as {next(iter(repeated))}, are in several rows; "
            "each is taken once, with the labels of all its rows",
            stacklevel=3,
        )
    return rows_of_path


def _labels_by_path(
    label_sets: Sequence[list[str]], rows_of_path: Sequence[list[int]]
) -> list[str] | list[list[str]]:
    merged = [
        list(dict.fromkeys(label for row in rows for label in label_sets[row])) for rows in rows_of_path
    ]
    counts = [len(labels) for labels in merged]
    if max(counts) > 1:
        return merged
    if 0 in counts:
        raise ValueError(
            f"row {rows_of_path[counts.index(0)][0] + 1} has no label; fill it in or drop the row"
        )
    return [labels[0] for labels in merged]
