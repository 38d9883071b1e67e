"""Columns that are not features: indexes, ids and the label itself.

Data sets are often sorted by class, so that a row's number predicts its class. With such a column among the
features, a classifier scores well on noise.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.features.array_files import finite_matrix
from lasc_torch.data.tables.numbers import as_matrix
from lasc_torch.data.tables.reader import LABEL_NAMES, Column, TextTable

KEEP_THE_REST = "none"
"""Among the id columns, this word says that every column not named is a feature."""

_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|level_\d+|\.\.\.1|(?i:index|idx|row|row[ _.]?names?)")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z](Id|ID)")
# With fewer rows than this, a real feature may look like an id or a label by chance.
_FEWEST_ROWS_TO_JUDGE = 20
_MOST_NAMED = 3


@dataclass(frozen=True)
class FeatureColumns:
    """The columns of a file that are taken for features.

    Attributes:
        matrix: `(N, D)`, in the precision that it was read in.
        titles: What the user would type to name each column.
    """

    matrix: NDArray[Any]
    titles: list[str]


@dataclass(frozen=True)
class _Suspect:
    column: int
    reason: str
    is_certain: bool


def named_columns(*columns: Column | None) -> list[Column]:
    """Those of the flags' values that name a column."""
    return [column for column in columns if column is not None and column != KEEP_THE_REST]


def is_id(table: TextTable, place: int) -> bool:
    """Whether the column is an id or an index by its header, and holds what those hold."""
    is_index_name = bool(table.header and _INDEX_NAME.fullmatch(table.name(place)))
    if not is_index_name and not _ID_NAME.fullmatch(table.name(place)):
        return False
    cells = table.frame[place]
    if cells.dtype.kind == "f" and not (cells % 1 == 0).all():
        return False
    if not table.name(place):
        return place == 0
    return cells.is_unique or not is_index_name


def feature_columns(
    file: Path, table: TextTable, taken: Sequence[int], id_columns: Sequence[Column]
) -> FeatureColumns:
    """The columns of a table that are neither `taken` nor ids."""
    excluded = {*taken, *(table.place(column, "--id-columns") for column in named_columns(*id_columns))}
    places = [place for place in table.places if place not in excluded]
    ids = [] if KEEP_THE_REST in id_columns else [place for place in places if is_id(table, place)]
    for place in ids:
        warnings.warn(
            f"{file}: column {table.title(place)} is an index or id, and is left out; "
            f"--id-columns {table.title(place)} confirms that, and --id-columns {KEEP_THE_REST} keeps it",
            stacklevel=2,
        )
    places = [place for place in places if place not in ids]
    return FeatureColumns(as_matrix(table, places), [table.title(place) for place in places])


def checked_features(
    file: Path,
    columns: FeatureColumns,
    labels: Sequence[str] | None,
    id_columns: Sequence[Column],
    *,
    may_refuse: bool = True,
) -> NDArray[np.float32]:
    """The features in float32, after a refusal or a warning for columns that seem to be none.

    Args:
        file: Their file, for messages.
        columns: The features.
        labels: The label of each row, if known.
        id_columns: The user's `--id-columns`.
        may_refuse: With False, even a column beyond doubt is only warned about.
    """
    features = finite_matrix(columns.matrix)
    if KEEP_THE_REST in id_columns:
        return features
    suspects = sorted(_suspects(columns, labels), key=lambda suspect: not suspect.is_certain)
    for suspect in suspects[:_MOST_NAMED]:
        title = columns.titles[suspect.column]
        message = (
            f"column {title} {suspect.reason}; leave it out with --id-columns {title} or, "
            f"if it is a feature, keep it with --id-columns {KEEP_THE_REST}"
        )
        if suspect.is_certain and may_refuse:
            raise ValueError(message)
        warnings.warn(f"{file}: {message}", stacklevel=2)
    return features


def _suspects(columns: FeatureColumns, labels: Sequence[str] | None) -> Iterator[_Suspect]:
    matrix = columns.matrix
    # Spread over the file, a few rows rule out nearly every column, and only the rest are read in full.
    rows = np.arange(0, len(matrix), max(1, len(matrix) // 200))
    sample = matrix[rows].astype(np.float64)
    varies = (sample != sample[:1]).any(0)
    may_count = (sample % 1 == 0).all(0) | _is_monotonic(sample)
    for column in np.flatnonzero(varies & may_count).tolist():
        values = matrix[:, column].astype(np.float64)
        if _numbers_the_rows(values, column):
            yield _Suspect(column, "numbers the rows", is_certain=True)
        elif len(values) >= _FEWEST_ROWS_TO_JUDGE and _is_monotonic(values):
            yield _Suspect(column, "follows the order of the rows, as an id or a time does", is_certain=False)
    if labels is not None:
        _, first_rows, classes = np.unique(labels, return_index=True, return_inverse=True)
        first_of_its_class = first_rows[classes]
        may_tell = (sample == matrix[first_of_its_class[rows]]).all(0)
        for column in np.flatnonzero(varies & may_tell).tolist():
            yield from _copies_of_the_label(matrix[:, column], column, first_of_its_class)
    for column, title in enumerate(columns.titles):
        if title.lower() in LABEL_NAMES:
            yield _Suspect(column, "has the name of a label", is_certain=False)


def _numbers_the_rows(values: NDArray[np.float64], column: int) -> bool:
    """Whether the values are a count, though it may be shuffled or have lost a fifth of its rows."""
    if (values % 1 != 0).any():
        return False
    if len(values) < _FEWEST_ROWS_TO_JUDGE:
        return column == 0 and len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    is_dense = len(values) - 1 <= np.ptp(values) < 1.25 * len(values)
    mostly_counts = (np.diff(values) == 1).mean() > 0.8
    return bool(mostly_counts or (is_dense and len(np.unique(values)) == len(values)))


def _is_monotonic(values: NDArray[np.float64]) -> Any:
    """Whether the values only rise or only fall; for a matrix, whether each column's do."""
    steps = np.diff(values, axis=0)
    return (steps > 0).all(0) | (steps < 0).all(0)


def _copies_of_the_label(
    values: NDArray[Any], column: int, first_of_its_class: NDArray[np.intp]
) -> Iterator[_Suspect]:
    """The column, if all rows of a class have the same value in it and are too many for that to be chance."""
    n_classes = len(np.unique(first_of_its_class))
    if len(values) >= n_classes + _FEWEST_ROWS_TO_JUDGE // 2 and (values == values[first_of_its_class]).all():
        is_certain = len(np.unique(values)) == n_classes and len(values) >= _FEWEST_ROWS_TO_JUDGE
        yield _Suspect(column, "has one value for each class, and so gives the label away", is_certain)
