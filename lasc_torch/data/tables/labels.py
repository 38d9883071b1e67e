"""Labels as users write them: one a line, a table's column, an array, or the folders in a list of paths."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.features.array_files import ARRAY_SUFFIXES, choose_array, open_arrays
from lasc_torch.data.features.code_files import PATHS_SUFFIX
from lasc_torch.data.folders import as_text, split_named
from lasc_torch.data.tables.numbers import SUMMARY_WORD
from lasc_torch.data.tables.reader import (
    LABEL_NAMES,
    MARKS,
    NO_SEPARATOR,
    WORKBOOK_SUFFIXES,
    Column,
    Sheet,
    TextTable,
    as_label,
)
from lasc_torch.data.tables.roles import is_id, names_owners, parts_in

_MOST_TITLES = 3


@dataclass(frozen=True)
class LabelFile:
    """What a file of labels holds.

    Attributes:
        lines: Its entries in order, with any titles. A blank line or cell gives an empty string.
        others: For a table, its other columns, with a row for each of `lines`.
    """

    lines: list[str]
    others: TextTable | None = None


def read_label_file(file: Path, column: Column | None) -> LabelFile:
    """Read the labels in `file`. `column` picks a table's column or, in a list of paths, a level."""
    suffix = file.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        with open_arrays(file) as arrays:
            return LabelFile(as_labels(choose_array(arrays, "labels", 1).read().squeeze()))
    if file.name.endswith(PATHS_SUFFIX):
        paths = file.read_text("utf-8-sig", "surrogateescape").split("\n")
        return LabelFile(_folder_labels([path.strip() for path in paths if path.strip()], column))
    if suffix in (".csv", ".tsv", *WORKBOOK_SUFFIXES) or column is not None:
        return _table_labels(file, column)
    lines = file.read_text("utf-8-sig").splitlines()
    return LabelFile([as_label(line) if line.strip(" \t,;") else "" for line in lines])


def without_titles(file: Path, lines: Sequence[str], n_rows: int) -> list[str]:
    """The labels among `lines`, less blank lines, and any titles and totals that make them too many."""
    labels = [line for line in lines if line]
    counts = Counter(labels)
    while len(labels) > n_rows and counts[labels[-1]] == 1 and SUMMARY_WORD.fullmatch(labels[-1]):
        labels.pop()
    n_titles = 0
    while n_titles < min(_MOST_TITLES, len(labels)) and counts[labels[n_titles]] == 1:
        n_titles += 1
    n_extra = len(labels) - n_rows
    gaps = _gaps(lines)
    # Above whole numbers, pandas writes the header 0.
    if n_titles == 0 and labels[:1] == ["0"] and file.suffix.lower() == ".csv":
        n_titles = int(n_extra == 1 or (len(gaps) == 1 and gaps[0] < len(lines)))
    # If no more lines are blank than labels are missing, those lines are the missing labels.
    if 0 < len(gaps) <= n_titles - n_extra:
        raise ValueError(f"line {gaps[0]} is blank, so a row has no label; fill it in or drop that row")
    return labels[n_extra:] if 0 < n_extra <= n_titles else labels


def as_labels(labels: NDArray[Any]) -> list[str]:
    """A stored array of labels as text."""
    if labels.ndim != 1:
        raise ValueError(f"the labels have shape {labels.shape}; give one for each row")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"the label of row {np.isfinite(labels).argmin() + 1} is NaN or infinite")
    # MATLAB's cell arrays wrap each label in an array of its own.
    items = [np.asarray(label).item() for label in labels]
    return [as_label(item.decode() if isinstance(item, bytes) else str(item)) for item in items]


def _gaps(lines: Sequence[str]) -> list[int]:
    """The numbers of the blank lines before the last label or, if there are none, of those after it."""
    last_filled = max((place for place, line in enumerate(lines) if line), default=0)
    blank = [place + 1 for place, line in enumerate(lines) if not line]
    return [number for number in blank if number <= last_filled] or blank


def _table_labels(file: Path, column: Column | None) -> LabelFile:
    # Labels may hold spaces.
    sheet = Sheet(file, {".tsv": "\t", ".csv": MARKS}.get(file.suffix.lower(), MARKS + " "))
    if [cell.lower() for cell in next(filter(any, sheet.rows), [])] in ([name] for name in LABEL_NAMES):
        # The header is one cell, so `cat;dog` is one too.
        sheet = Sheet(file, NO_SEPARATOR)
    frame = sheet.read_text(skip_blank_lines=False)
    if frame.empty:
        raise ValueError("it is empty")
    cells = TextTable(frame, [])
    if len(cells.places) == 1:
        return LabelFile(_with_gaps(cells, sheet.n_lines()))
    names = {*LABEL_NAMES, *([] if column is None or str(column).isdecimal() else [str(column).lower()])}
    first = next(place for place, row in enumerate(sheet.rows) if any(row))
    named = [place for place, row in enumerate(sheet.rows) if any(cell.lower() in names for cell in row)]
    # Unlike a header, a class called "target" comes again.
    start = named[0] if len(named) == 1 else first
    table = TextTable(frame.loc[start + 1 :], sheet.rows[start])
    asides = [
        place
        for place in table.places
        if is_id(table, place) or names_owners(table, place) or parts_in(table, place)
    ]
    if column is not None:
        places = [table.place(column, "--label-column")]
    else:
        places = table.places_named(LABEL_NAMES) or [place for place in table.places if place not in asides]
    if len(places) != 1:
        raise ValueError(
            f"it has {len(table.places)} columns; name the one with the labels with --label-column"
        )
    is_below_a_name = [not (names_owners(cells, place) or parts_in(cells, place)) for place in asides]
    if start not in named and not any(is_below_a_name):
        table = cells
    others = TextTable(table.frame.drop(columns=places), table.header)
    return LabelFile(table.filled(places[0], "label"), others)


def _with_gaps(table: TextTable, n_lines: int) -> list[str]:
    """The cells of a table's one column, with an empty string again for each blank line."""
    by_line = dict(zip(table.frame.index, table.text(table.places[0]), strict=True))
    return [as_label(by_line.get(line, "")) for line in range(n_lines)]


def _folder_labels(paths: Sequence[str], level: Column | None) -> list[str]:
    """Label paths as `lasc fit` would: by the outermost folder in which they differ, splits aside."""
    parents = [PureWindowsPath(path).parent for path in paths]
    innermost = [as_text(parent.name) for parent in parents]
    if len({parent.anchor for parent in parents}) != 1 or len(set(parents)) == 1:
        return innermost
    levels = zip(*(parent.parts for parent in parents), strict=False)
    n_shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    folders = [parent.parts[n_shared:] for parent in parents]
    depth = _depth_of_labels(folders, level)
    return [
        as_text(names[depth - 1]) if names else own for names, own in zip(folders, innermost, strict=True)
    ]


def _depth_of_labels(folders: Sequence[tuple[str, ...]], level: Column | None) -> int:
    """Which of each path's `folders` is its label, counted from 1."""
    if level is None:
        start_with_splits = all(len(names) > 1 and split_named(names[0]) for names in folders)
        return 2 if start_with_splits else 1
    deepest = min(map(len, folders))
    if not str(level).isdecimal() or not 1 <= int(level) <= deepest:
        raise ValueError(
            f"for these paths, --label-column is a level of folders from 1 to {deepest}; got {level!r}"
        )
    return int(level)
