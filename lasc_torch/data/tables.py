"""A table of features with a label for each row, as `lasc reduce` takes it."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.array_files import ARRAY_SUFFIXES, choose_array, open_arrays
from lasc_torch.data.faults import naming
from lasc_torch.data.feature_columns import KEEP_THE_REST, checked_features, text_features
from lasc_torch.data.label_files import (
    LabelFile,
    filled_column,
    read_label_file,
    warn_of_spellings,
    without_titles,
)
from lasc_torch.data.number_tables import LABEL_NAMES, read_number_table
from lasc_torch.data.text_tables import Column, TextTable, find_column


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
    read = _from_arrays if features_file.suffix.lower() in ARRAY_SUFFIXES else _from_text
    matrix, titles, labels = read(features_file, labels_file, label_column, id_columns)
    labels_file = labels_file or features_file
    if len(labels) != len(matrix):
        raise ValueError(
            f"{labels_file} has {len(labels)} labels, but {features_file} has {len(matrix)} rows"
        )
    with naming(features_file):
        features = checked_features(features_file, matrix, titles, labels, id_columns)
    warn_of_spellings(labels_file, labels)
    for label, count in Counter(labels).items():
        if count == 1:
            raise ValueError(f"{labels_file}: the class {label!r} has one row; a split needs two or more")
    return features, np.array(labels)


_Parts = tuple[NDArray[Any], list[str] | None, list[str]]
"""A matrix, the titles of its columns if it came from text, and the labels."""


def _from_text(
    file: Path, labels_file: Path | None, label_column: Column | None, id_columns: Sequence[Column]
) -> _Parts:
    named = [column for column in id_columns if column != KEEP_THE_REST]
    if labels_file is None and label_column is not None:
        named.append(label_column)
    with naming(file):
        table = read_number_table(file, named)
        if labels_file is None:
            place = _label_place(table, label_column)
            return *text_features(file, table, [place], id_columns), filled_column(table, place, "label")
        matrix, titles = text_features(file, table, [], id_columns)
    with naming(labels_file):
        given = read_label_file(labels_file, label_column)
        lines = _in_the_table_s_order(given, table)
    return matrix, titles, without_titles(labels_file, lines, len(matrix))


def _label_place(table: TextTable, label_column: Column | None) -> int:
    if label_column is not None:
        return table.place(label_column, "--label-column")
    places = table.places_named(LABEL_NAMES)
    if len(places) != 1:
        raise ValueError("name the labels' column with --label-column, or their file with --labels")
    return places[0]


def _in_the_table_s_order(given: LabelFile, table: TextTable) -> list[str]:
    """Where both files have the same id column, match labels to rows by it."""
    for name, ids in given.ids.items():
        place = find_column(table.header, name) if name else None
        if place is None or place not in table.places:
            continue
        wanted = table.text(place)
        if wanted == ids:
            break
        label_of = dict(zip(ids, given.lines, strict=True))
        if len(label_of) < len(ids):
            raise ValueError(
                f"its column {name} differs from the features' and has repeats; put both in one order"
            )
        for each in wanted:
            if each not in label_of:
                raise ValueError(
                    f"it has no label for the {name} {each!r}; add one, or drop that row of features"
                )
        return [label_of[each] for each in wanted]
    return given.lines


def _from_arrays(
    file: Path, labels_file: Path | None, label_column: Column | None, id_columns: Sequence[Column]
) -> _Parts:
    with naming(file), open_arrays(file) as arrays:
        matrix = choose_array(arrays, "features", 2).read()
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(f"it must hold a matrix of numbers, not {matrix.dtype} {matrix.shape}")
        if labels_file is None and label_column is None and len(arrays) == 1:
            raise ValueError(
                "it holds no labels; name their file with --labels, or their column with --label-column"
            )
        dropped = [_matrix_place(matrix, column) for column in id_columns if column != KEEP_THE_REST]
        if labels_file is None and label_column is not None:
            place = _matrix_place(matrix, label_column)
            return np.delete(matrix, [*dropped, place], 1), None, [f"{label:g}" for label in matrix[:, place]]
    labels_file = labels_file or file
    with naming(labels_file):
        lines = read_label_file(labels_file, label_column).lines
    # MATLAB's custom, which res101.mat follows, is a column for each sample.
    if file.suffix.lower() == ".mat" and matrix.shape[1] == sum(map(bool, lines)):
        if len(matrix) == matrix.shape[1]:
            warnings.warn(
                f"{file}: its matrix is square, and each column is taken for a sample", stacklevel=3
            )
        matrix = matrix.T
    if dropped:
        matrix = np.delete(matrix, dropped, 1)
    return matrix, None, without_titles(labels_file, lines, len(matrix))


def _matrix_place(matrix: NDArray[Any], column: Column) -> int:
    place = find_column([], column)
    if place is None or not 0 <= place < matrix.shape[1]:
        raise ValueError(
            f"its columns have no names; give a number from 1 to {matrix.shape[1]}, not {column!r}"
        )
    return place
