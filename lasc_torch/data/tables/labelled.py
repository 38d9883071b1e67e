"""A table of features with a label for each row, as `lasc reduce` takes it."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.faults import naming
from lasc_torch.data.features.array_files import ARRAY_SUFFIXES, choose_array, open_arrays, require_matrix
from lasc_torch.data.tables.columns import FeatureColumns, checked_features, feature_columns, named_columns
from lasc_torch.data.tables.labels import (
    LabelFile,
    as_labels,
    read_label_file,
    warn_of_spellings,
    without_titles,
)
from lasc_torch.data.tables.numbers import read_number_table
from lasc_torch.data.tables.reader import LABEL_NAMES, Column, TextTable, find_column


def read_labelled_table(
    features_file: Path,
    labels_file: Path | None,
    *,
    label_column: Column | None = None,
    id_columns: Sequence[Column] = (),
) -> tuple[NDArray[np.float32], NDArray[np.str_]]:
    """Read features and their labels, from one file or two.

    Args:
        features_file: A text table, or a file of arrays.
        labels_file: The labels, in the same order. With None, they are in `features_file`.
        label_column: The labels' column in whichever file has them, by its header or its number from 1.
        id_columns: Columns of `features_file` that are no features.

    Returns:
        The features `(N, D)`, and the label of each row as text, `(N,)`.
    """
    if labels_file is not None and labels_file.resolve() == features_file.resolve():
        labels_file = None
    is_text = features_file.suffix.lower() not in ARRAY_SUFFIXES
    read = _from_text if is_text else _from_arrays
    columns, labels = read(features_file, labels_file, label_column, id_columns)
    labels_file = labels_file or features_file
    n_rows = len(columns.matrix)
    if len(labels) != n_rows:
        raise ValueError(f"{labels_file} has {len(labels)} labels, but {features_file} has {n_rows} rows")
    with naming(features_file):
        features = checked_features(features_file, columns, labels, id_columns, may_refuse=is_text)
    warn_of_spellings(labels_file, labels)
    for label, count in Counter(labels).items():
        if count == 1:
            raise ValueError(f"{labels_file}: the class {label!r} has one row; a split needs two or more")
    return features, np.array(labels)


def _from_text(
    file: Path, labels_file: Path | None, label_column: Column | None, id_columns: Sequence[Column]
) -> tuple[FeatureColumns, list[str]]:
    with naming(file):
        if labels_file is None:
            table = read_number_table(file, named_columns(label_column, *id_columns))
            place = table.role(label_column, "--label-column", LABEL_NAMES)
            if place is None:
                raise ValueError("name the labels' column with --label-column, or their file with --labels")
            return feature_columns(file, table, [place], id_columns), table.filled(place, "label")
        table = read_number_table(file, named_columns(*id_columns))
        columns = feature_columns(file, table, [], id_columns)
    with naming(labels_file):
        lines = _in_the_order_of(table, labels_file, read_label_file(labels_file, label_column))
        return columns, without_titles(labels_file, lines, len(columns.matrix))


def _in_the_order_of(table: TextTable, labels_file: Path, given: LabelFile) -> list[str]:
    """Where both files have the same id column, match labels to rows by it."""
    for name, cells in given.ids.items():
        place = find_column(table.header, name)
        if place is None or place not in table.places:
            continue
        # The features' ids may have been read as numbers.
        ids = [cell.lstrip("0") or "0" for cell in cells]
        wanted = [cell.lstrip("0") or "0" for cell in table.text(place)]
        if wanted == ids:
            break
        if not name:
            # pandas may have renumbered the rows of just one of the files.
            warnings.warn(
                f"{labels_file}: its index differs from the features', and labels are matched to rows by "
                "their order; to match them by the index, call that column id in both files",
                stacklevel=2,
            )
            continue
        label_of = dict(zip(ids, given.lines, strict=True))
        if len(label_of) < len(ids):
            raise ValueError(f"its column {name} has repeats and is not the features'; put both in one order")
        for each in wanted:
            if each not in label_of:
                raise ValueError(f"it has no label for the {name} {each!r}; add one, or drop that row")
        return [label_of[each] for each in wanted]
    return given.lines


def _from_arrays(
    file: Path, labels_file: Path | None, label_column: Column | None, id_columns: Sequence[Column]
) -> tuple[FeatureColumns, list[str]]:
    with naming(file), open_arrays(file) as arrays:
        matrix = choose_array(arrays, "features", 2).read()
        require_matrix(matrix)
        if labels_file is None and label_column is None and len(arrays) == 1:
            raise ValueError("it holds no labels; name their file with --labels, or give --label-column")
    if labels_file is None and label_column is not None:
        with naming(file):
            labels = as_labels(matrix[:, _matrix_place(matrix, label_column)])
        id_columns = named_columns(label_column, *id_columns)
    else:
        labels_file = labels_file or file
        with naming(labels_file):
            lines = read_label_file(labels_file, label_column).lines
            matrix = _samples_in_rows(file, matrix, n_labels=sum(map(bool, lines)))
            labels = without_titles(labels_file, lines, len(matrix))
    with naming(file):
        dropped = {_matrix_place(matrix, column) for column in named_columns(*id_columns)}
    kept = [place for place in range(matrix.shape[1]) if place not in dropped]
    return FeatureColumns(matrix[:, kept] if dropped else matrix, [str(place + 1) for place in kept]), labels


def _samples_in_rows(file: Path, matrix: NDArray[Any], n_labels: int) -> NDArray[Any]:
    """MATLAB's custom, which res101.mat follows, is a column for each sample."""
    if file.suffix.lower() != ".mat" or matrix.shape[1] != n_labels:
        return matrix
    if len(matrix) == n_labels:
        warnings.warn(f"{file}: its matrix is square, and each column is taken for a sample", stacklevel=2)
    return matrix.T


def _matrix_place(matrix: NDArray[Any], column: Column) -> int:
    place = find_column([], column)
    if place is None or not 0 <= place < matrix.shape[1]:
        raise ValueError(
            f"its columns have no names; give a number from 1 to {matrix.shape[1]}, not {column!r}"
        )
    return place
