"""A table of features with a label for each row, as `lasc reduce` takes it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.classes import label_sets, whole
from lasc_torch.data.faults import naming
from lasc_torch.data.features.array_files import ARRAY_SUFFIXES, choose_array, open_arrays, require_matrix
from lasc_torch.data.features.code_files import PATHS_SUFFIX
from lasc_torch.data.tables.columns import (
    FeatureColumns,
    checked_features,
    feature_columns,
    feature_places,
    named_columns,
)
from lasc_torch.data.tables.labels import LabelFile, as_labels, read_label_file, without_titles
from lasc_torch.data.tables.numbers import read_number_table
from lasc_torch.data.tables.reader import LABEL_NAMES, Column, TextTable, find_column
from lasc_torch.data.tables.roles import Columns, is_id, names_owners, select


@dataclass(frozen=True)
class LabelledRows:
    """Features with their labels.

    Attributes:
        features: `(N, D)`.
        labels: As text, `(N,)`.
        groups: Whose each row is, or None.
        is_training: If a column gives the split, True for the rows to fit on and False for those to score.
        facts: As in `Samples`.
    """

    features: NDArray[np.float32]
    labels: NDArray[np.str_]
    groups: list[str] | None = None
    is_training: NDArray[np.bool_] | None = None
    facts: dict[str, Any] = field(default_factory=dict)


def read_labelled_table(features_file: Path, labels_file: Path | None, columns: Columns) -> LabelledRows:
    """Read features and their labels, from one file or two.

    Args:
        features_file: A text table, or a file of arrays.
        labels_file: The labels, in the same order or under the same ids. With None, they are in the first.
        columns: The flags. The labels, groups and parts may be in either file.
    """
    if labels_file is not None and labels_file.resolve() == features_file.resolve():
        labels_file = None
    read = _from_arrays if features_file.suffix.lower() in ARRAY_SUFFIXES else _from_text
    found, cells, asides = read(features_file, labels_file, columns)
    labels_file = labels_file or features_file
    n_rows = len(found.matrix)
    if len(cells) != n_rows:
        raise ValueError(f"{labels_file} has {len(cells)} labels, but {features_file} has {n_rows} rows")
    with naming(labels_file):
        labels = cells if columns.exact_labels else _one_label_each(labels_file, cells)
        for label, count in Counter(labels).items():
            if count == 1:
                raise ValueError(f"the class {label!r} has one row; a split needs two or more")
        table = _side_by_side(asides, n_rows)
        test = select(table, range(n_rows), columns, "test", (), labels)
        has_split = "split" in test.facts
        train = (
            select(table, range(n_rows), replace(columns, parts=()), "train", (), labels)
            if has_split
            else test
        )
    with naming(features_file):
        features = checked_features(found, labels, columns.ids)
    if not has_split:
        return LabelledRows(features, np.array(labels), test.groups, None, test.facts)
    if not train.rows.keys().isdisjoint(test.rows):
        raise ValueError("--split names the part to score on, and that cannot be the training part")
    rows = [*train.rows, *test.rows]
    groups = train.groups and test.groups and train.groups + test.groups
    is_training = np.arange(len(rows)) < len(train.rows)
    return LabelledRows(features[rows], np.array(labels)[rows], groups, is_training, test.facts)


def _one_label_each(file: Path, cells: list[str]) -> list[str]:
    # Someone has made a folder for each of these, so they are classes.
    known = set(cells) if file.name.endswith(PATHS_SUFFIX) else ()
    sets = label_sets(cells, known=known)
    for cell, labels in zip(cells, sets, strict=True):
        if len(labels) != 1:
            raise ValueError(
                f"{cell!r} is {len(labels)} labels, and the study needs one a row; "
                "take each cell for one class with --exact-labels"
            )
    return [labels[0] for labels in sets]


def _side_by_side(tables: list[TextTable], n_rows: int) -> TextTable:
    """The columns of both files that are no features or labels. The first file's keep their numbers."""
    import pandas as pd

    cells: dict[int, list[str]] = {}
    names: dict[int, str] = {}
    for table in tables:
        first = max(cells, default=-1) + 1
        for place in table.places:
            if not table.name(place) or table.name(place) not in names.values():
                cells[first + place] = table.text(place)
                names[first + place] = table.name(place)
    header = [names.get(place, "") for place in range(max(cells, default=-1) + 1)]
    return TextTable(pd.DataFrame(cells, range(n_rows)), header if any(header) else [])


def _from_text(
    file: Path, labels_file: Path | None, columns: Columns
) -> tuple[FeatureColumns, list[str], list[TextTable]]:
    """The features, the labels, and the other columns of each file."""
    own_label = columns.label if labels_file is None else None
    with naming(file):
        table = read_number_table(file, named_columns(own_label, columns.group, *columns.ids))
        place = table.role(own_label, "--label-column", LABEL_NAMES if labels_file is None else ())
        if labels_file is None and place is None:
            raise ValueError("name the labels' column with --label-column, or their file with --labels")
        if labels_file and columns.group and find_column(table.header, columns.group) is None:
            columns = replace(columns, group=None)
        places = feature_places(table, [place], columns)
        found = feature_columns(table, places)
        asides = TextTable(table.frame.drop(columns=[*places, place], errors="ignore"), table.header)
        if place is not None:
            return found, table.filled(place, "label"), [asides]
    assert labels_file is not None
    with naming(labels_file):
        given = _in_the_order_of(asides, read_label_file(labels_file, columns.label))
        labels = without_titles(labels_file, given.lines, len(found.matrix))
    return found, labels, [asides, *_others(given, len(labels))]


def _others(given: LabelFile, n_labels: int) -> list[TextTable]:
    """The other columns of a file of labels, less any rows that were titles."""
    if given.others is None:
        return []
    return [TextTable(given.others.frame.tail(n_labels), given.others.header)]


def _in_the_order_of(table: TextTable, given: LabelFile) -> LabelFile:
    """Where both files have the same id column or an index, match labels to rows by it."""
    others = given.others
    if others is None or not table.header or not others.header:
        return given

    def ids(source: TextTable, place: int) -> list[str]:
        # The features' ids may have been read as numbers.
        return [whole(cell).lstrip("0") or "0" for cell in source.text(place)]

    shared = [
        (others.name(theirs) or "index", ids(others, theirs), ids(table, ours))
        for theirs in others.places
        for ours in table.places
        if others.name(theirs).lower() == table.name(ours).lower()
        and (is_id(table, ours) or names_owners(table, ours) or table.frame[ours].is_unique)
    ]
    # The finest id decides, and one with a name before an index.
    shared.sort(key=lambda each: (-len(set(each[1])), each[0] == "index"))
    if not shared or shared[0][1] == shared[0][2]:
        return given
    name, listed, wanted = shared[0]
    row_of = {each: row for row, each in enumerate(listed)}
    missing = [each for each in wanted if each not in row_of]
    count = list(map(str, range(len(listed))))
    if name == "index" and missing and len(listed) == len(wanted) and count in (listed, wanted):
        # pandas has numbered the rows of one file anew.
        return given
    if len(row_of) < len(listed):
        raise ValueError(f"its column {name} has repeats and is not the features'; put both in one order")
    if missing:
        raise ValueError(f"it has no label for the {name} {missing[0]!r}; add one, or drop that row")
    rows = [row_of[each] for each in wanted]
    return LabelFile([given.lines[row] for row in rows], TextTable(others.frame.iloc[rows], others.header))


def _from_arrays(
    file: Path, labels_file: Path | None, columns: Columns
) -> tuple[FeatureColumns, list[str], list[TextTable]]:
    """As `_from_text`."""
    import pandas as pd

    with naming(file), open_arrays(file) as arrays:
        matrix = choose_array(arrays, "features", 2).read()
        require_matrix(matrix)
        if labels_file is None and columns.label is None and len(arrays) == 1:
            raise ValueError("it holds no labels; name their file with --labels, or give --label-column")
    dropped = named_columns(*columns.ids)
    asides = []
    if labels_file is None and columns.label is not None:
        with naming(file):
            labels = as_labels(matrix[:, _matrix_place(matrix, columns.label)])
        dropped.append(columns.label)
    else:
        labels_file = labels_file or file
        with naming(labels_file):
            given = read_label_file(labels_file, columns.label)
        with naming(file):
            matrix = _samples_in_rows(file, matrix, n_labels=sum(map(bool, given.lines)))
        with naming(labels_file):
            labels = without_titles(labels_file, given.lines, len(matrix))
        asides = _others(given, len(labels))
    with naming(file):
        for column in [] if asides else named_columns(columns.group):
            place = _matrix_place(matrix, column)
            asides = [TextTable(pd.DataFrame({place: matrix[:, place]}), [])]
            dropped.append(column)
        places = {_matrix_place(matrix, column) for column in dropped}
    kept = [place for place in range(matrix.shape[1]) if place not in places]
    found = FeatureColumns(matrix[:, kept] if places else matrix, [str(place + 1) for place in kept])
    return found, labels, asides


def _samples_in_rows(file: Path, matrix: NDArray[Any], n_labels: int) -> NDArray[Any]:
    """MATLAB's custom, which res101.mat follows, is a column for each sample."""
    if file.suffix.lower() != ".mat" or matrix.shape[1] != n_labels:
        return matrix
    if len(matrix) == n_labels and not np.array_equal(matrix, matrix.T):
        raise ValueError(
            "its matrix is square, so a sample could be a row or a column; "
            "save it as CSV or .npy, with a row for each sample"
        )
    return matrix.T


def _matrix_place(matrix: NDArray[Any], column: Column) -> int:
    place = find_column([], column)
    if place is None or not 0 <= place < matrix.shape[1]:
        raise ValueError(
            f"its columns have no names; give a number from 1 to {matrix.shape[1]}, not {column!r}"
        )
    return place
