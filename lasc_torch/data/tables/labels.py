"""Labels as users write them: one a line, a table's column, an array, or the folders in a list of paths."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.features.array_files import ARRAY_SUFFIXES, choose_array, open_arrays
from lasc_torch.data.features.code_files import PATHS_SUFFIX
from lasc_torch.data.folders import as_text, split_named
from lasc_torch.data.tables.columns import is_id
from lasc_torch.data.tables.numbers import SUMMARY_WORD
from lasc_torch.data.tables.reader import (
    LABEL_NAMES,
    MARKS,
    WORKBOOK_SUFFIXES,
    Column,
    Sheet,
    TextTable,
    as_label,
    is_number,
)

_MOST_TITLES = 3
_SPELLINGS_OF_NOTHING = {"nan", "#n/a", "<na>", "null"}


@dataclass(frozen=True)
class LabelFile:
    """What a file of labels holds.

    Attributes:
        lines: Its entries in order, with any titles. A blank line or cell gives an empty string.
        ids: For a table with id columns, each one's cells by its header, an entry for each of `lines`.
    """

    lines: list[str]
    ids: dict[str, list[str]] = field(default_factory=dict)


def read_label_file(file: Path, column: Column | None) -> LabelFile:
    """Read the labels in `file`. `column` picks a table's column or, in a list of paths, a level."""
    suffix = file.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        with open_arrays(file) as arrays:
            return LabelFile(as_labels(choose_array(arrays, "labels", 1).read().squeeze()))
    if file.name.endswith(PATHS_SUFFIX):
        paths = file.read_text("utf-8-sig", "surrogateescape").split("\n")
        return LabelFile(_folder_labels(file, [path.strip() for path in paths if path.strip()], column))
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
    # If no more lines are blank than labels are missing, those lines are the missing labels.
    if 0 < len(gaps) <= n_titles - n_extra:
        raise ValueError(f"line {gaps[0]} is blank, so a row has no label; fill it in or drop that row")
    may_have_pandas_header = n_titles == 0 and labels[:1] == ["0"]
    if may_have_pandas_header and n_extra == 1:
        warnings.warn(
            f"{file} has one line more than there are rows, and starts with 0, which is taken for the "
            "header that pandas writes; if it is a label, a row is missing",
            stacklevel=2,
        )
        return labels[1:]
    if may_have_pandas_header and n_extra == 0 and len(gaps) == 1 and gaps[0] < len(lines):
        warnings.warn(
            f"{file}: the blank line {gaps[0]} is skipped, and the first 0 is taken for a label; "
            "if that 0 is the header that pandas writes, fill in the blank",
            stacklevel=2,
        )
    return labels[n_extra:] if 0 < n_extra <= n_titles else labels


def warn_of_spellings(file: Path, labels: Iterable[str]) -> None:
    """Warn of classes that are probably one class spelled in two ways, or no class at all."""
    first_spelling: dict[str | float, str] = {}
    for label in dict.fromkeys(labels):
        if label.lower() in _SPELLINGS_OF_NOTHING:
            warnings.warn(
                f"{file}: {label!r} is taken for a class; drop the rows that have no label", stacklevel=2
            )
            continue
        meaning = float(label.replace(",", ".")) if is_number(label) else " ".join(label.casefold().split())
        other = first_spelling.setdefault(meaning, label)
        if other != label:
            warnings.warn(
                f"{file}: {other!r} and {label!r} are taken for two classes; if they are one, unite them",
                stacklevel=2,
            )
            return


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
    frame = sheet.read_text(skip_blank_lines=False)
    if frame.empty:
        raise ValueError("it is empty")
    cells = TextTable(frame, [])
    if len(cells.places) == 1:
        return LabelFile(_with_gaps(cells, sheet.n_lines()))
    first_row = frame.iloc[0].fillna("").str.strip()
    table = TextTable(frame.iloc[1:], [first_row.get(place, "") for place in range(max(cells.places) + 1)])
    ids = [place for place in table.places if is_id(table, place)]
    if column is not None:
        places = [table.place(column, "--label-column")]
    else:
        places = table.places_named(LABEL_NAMES) or [place for place in table.places if place not in ids]
    if len(places) != 1:
        raise ValueError(
            f"it has {len(table.places)} columns; name the one with the labels with --label-column"
        )
    has_header = ids or table.places_named(LABEL_NAMES) or not str(column).isdecimal()
    labels = (table if has_header else cells).filled(places[0], "label")
    return LabelFile(labels, {table.name(place): table.text(place) for place in ids})


def _with_gaps(table: TextTable, n_lines: int) -> list[str]:
    """The cells of a table's one column, with an empty string again for each blank line."""
    by_line = dict(zip(table.frame.index, table.text(table.places[0]), strict=True))
    return [as_label(by_line.get(line, "")) for line in range(n_lines)]


def _folder_labels(file: Path, paths: Sequence[str], level: Column | None) -> list[str]:
    """Label paths as `lasc fit` would: by the outermost folder in which they differ, splits aside."""
    parents = [PureWindowsPath(path).parent for path in paths]
    innermost = [as_text(parent.name) for parent in parents]
    if len({parent.anchor for parent in parents}) != 1 or len(set(parents)) == 1:
        return innermost
    levels = zip(*(parent.parts for parent in parents), strict=False)
    n_shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    folders = [parent.parts[n_shared:] for parent in parents]
    depth = _depth_of_labels(folders, level)
    labels = [
        as_text(names[depth - 1]) if names else own for names, own in zip(folders, innermost, strict=True)
    ]
    if level is None and labels != innermost:
        outer, inner = next(pair for pair in zip(labels, innermost, strict=True) if pair[0] != pair[1])
        warnings.warn(
            f"{file}: as in `lasc fit`, the labels are the outer folders, such as {outer!r}, and not those "
            f"inside, such as {inner!r}; --label-column {depth} confirms that, "
            f"and --label-column {depth + 1} takes the next level",
            stacklevel=2,
        )
    return labels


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
