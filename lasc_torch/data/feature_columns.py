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

from lasc_torch.data.feature_files import finite_matrix
from lasc_torch.data.number_tables import LABEL_NAMES, as_matrix
from lasc_torch.data.text_tables import Column, TextTable

KEEP_THE_REST = "none"
"""Among the id columns, this word says that every column not named is a feature."""

_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|level_\d+|\.\.\.1|(?i:index|idx|row|row[ _.]?names?)")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z](Id|ID)")
# With fewer rows than this, a real feature may look like an id or a label by chance.
_FEWEST_ROWS_TO_JUDGE = 20


@dataclass(frozen=True)
class _Suspect:
    column: int
    reason: str
    is_certain: bool


def named_places(id_columns: Sequence[Column], table: TextTable) -> list[int]:
    """The places of the columns that `--id-columns` names."""
    return [table.place(column, "--id-columns") for column in id_columns if column != KEEP_THE_REST]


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


def text_features(
    file: Path, table: TextTable, taken: Sequence[int], id_columns: Sequence[Column]
) -> tuple[NDArray[np.float64], list[str]]:
    """The columns of a table that are neither `taken` nor ids, and the title of each."""
    excluded = {*taken, *named_places(id_columns, table)}
    places = [place for place in table.places if place not in excluded]
    ids = [] if KEEP_THE_REST in id_columns else [place for place in places if is_id(table, place)]
    for place in ids:
        warnings.warn(
            f"{file}: column {table.title(place)} is an index or id, and is left out; "
            f"--id-columns {table.title(place)} confirms that, and --id-columns {KEEP_THE_REST} keeps it",
            stacklevel=2,
        )
    places = [place for place in places if place not in ids]
    return as_matrix(table, places), [table.title(place) for place in places]


def checked_features(
    file: Path,
    matrix: NDArray[Any],
    titles: Sequence[str] | None,
    labels: Sequence[str] | None,
    id_columns: Sequence[Column],
) -> NDArray[np.float32]:
    """The matrix in float32, after a refusal or warning for each column that seems to be no feature.

    Args:
        file: The matrix's file, for messages.
        matrix: `(N, D)`.
        titles: What the user would type for each column. A stored array has none, and is only warned about.
        labels: The label of each row, if known.
        id_columns: The user's `--id-columns`.
    """
    features = finite_matrix(matrix)
    if KEEP_THE_REST in id_columns:
        return features
    suspects = sorted(_suspects(matrix, titles, labels), key=lambda suspect: not suspect.is_certain)
    for suspect in suspects[:3]:
        title = titles[suspect.column] if titles else suspect.column + 1
        message = (
            f"column {title} {suspect.reason}; leave it out with --id-columns {title} or, "
            f"if it is a feature, keep it with --id-columns {KEEP_THE_REST}"
        )
        if suspect.is_certain and titles:
            raise ValueError(message)
        warnings.warn(f"{file}: {message}", stacklevel=2)
    return features


def _suspects(
    matrix: NDArray[Any], titles: Sequence[str] | None, labels: Sequence[str] | None
) -> Iterator[_Suspect]:
    classes = None if labels is None else np.unique(labels, return_inverse=True)[1]
    # Spread over the file, a few rows rule out nearly every column of measurements.
    sample = matrix[:: max(1, len(matrix) // 200)].astype(np.float64)
    may_be_whole = (sample % 1 == 0).all(0) & (sample != sample[:1]).any(0)
    for column in np.flatnonzero(may_be_whole).tolist():
        values = matrix[:, column].astype(np.float64)
        if _numbers_the_rows(values, column):
            yield _Suspect(column, "numbers the rows", True)
        elif len(values) >= _FEWEST_ROWS_TO_JUDGE and (np.diff(values) > 0).all():
            yield _Suspect(column, "rises from row to row, as an id or a time does", False)
        elif classes is not None and _is_set_by(classes, values):
            is_one_to_one = len(np.unique(values)) == classes.max() + 1
            is_certain = is_one_to_one and len(values) >= _FEWEST_ROWS_TO_JUDGE
            yield _Suspect(column, "has one value for each class, and so gives the label away", is_certain)
    for column, title in enumerate(titles or ()):
        if title.lower() in LABEL_NAMES:
            yield _Suspect(column, "has the name of a label", False)


def _numbers_the_rows(values: NDArray[np.float64], column: int) -> bool:
    """Whether the values are a count, though it may be shuffled or have lost a fifth of its rows."""
    if len(values) < _FEWEST_ROWS_TO_JUDGE:
        return column == 0 and len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    is_dense = len(values) - 1 <= np.ptp(values) < 1.25 * len(values)
    mostly_counts = (np.diff(values) == 1).mean() > 0.8
    return bool(mostly_counts or (is_dense and len(np.unique(values)) == len(values)))


def _is_set_by(classes: NDArray[np.intp], values: NDArray[np.float64]) -> bool:
    """Whether all rows of a class have the same value, and there are enough rows for that to be no chance."""
    value_of_class = np.zeros(classes.max() + 1)
    value_of_class[classes] = values
    return len(values) >= len(value_of_class) + 8 and bool((value_of_class[classes] == values).all())
