"""Columns that are not features: indexes, ids and the label itself.

Data sets are often sorted by class, so that a row's number predicts its class. With such a column among the
features, a classifier scores well on noise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.features.array_files import finite_matrix
from lasc_torch.data.tables.numbers import as_matrix
from lasc_torch.data.tables.reader import LABEL_NAMES, Column, TextTable
from lasc_torch.data.tables.roles import NONE, Columns, is_id, names_owners, parts_in

# With fewer rows than this, a real feature may look like an id or a label by chance.
_FEWEST_ROWS_TO_JUDGE = 20
_TIME_NAMES = ("time", "timestamp", "date", "datetime")


@dataclass(frozen=True)
class FeatureColumns:
    """The columns of a file that are taken for features.

    Attributes:
        matrix: `(N, D)`, in the precision that it was read in.
        titles: What the user would type to name each column.
        ids: The same for the id columns, which were left out.
    """

    matrix: NDArray[Any]
    titles: list[str]
    ids: Sequence[str] = ()


def named_columns(*columns: Column | None) -> list[Column]:
    """Those of the flags' values that name a column."""
    return [column for column in columns if column is not None and column != NONE]


def feature_places(table: TextTable, taken: Sequence[int | None], columns: Columns) -> list[int]:
    """The columns of a table that are not `taken` or named by a flag, and hold no ids, owners or parts."""
    flags = {"--id-columns": columns.ids, "--group-column": [columns.group]}
    excluded = {table.place(name, flag) for flag, names in flags.items() for name in named_columns(*names)}
    excluded.update(place for place in taken if place is not None)
    return [
        place
        for place in table.places
        if not (place in excluded or names_owners(table, place) or parts_in(table, place))
        and (NONE in columns.ids or not is_id(table, place))
    ]


def feature_columns(table: TextTable, places: Sequence[int]) -> FeatureColumns:
    """The columns at `places` as numbers."""
    ids = [table.title(place) for place in sorted({*table.places} - {*places}) if is_id(table, place)]
    return FeatureColumns(as_matrix(table, places), [table.title(place) for place in places], ids)


def column_names(table: TextTable, places: Sequence[int]) -> list[str] | None:
    """The headers at `places`, if each column has one of its own."""
    names = [table.name(place) for place in places]
    return names if all(names) and len(set(names)) == len(names) else None


def checked_features(
    columns: FeatureColumns,
    labels: Sequence[str] | None,
    id_columns: Sequence[Column],
    regression: bool = False,
) -> NDArray[np.float32]:
    """The features in float32. A column that would predict the label with no merit is refused.

    Args:
        columns: The features.
        labels: The label of each row, if known.
        id_columns: The user's `--id-columns`.
        regression: Whether the labels are measurements.
    """
    features = finite_matrix(columns.matrix)
    suspects = {} if NONE in id_columns else dict(_suspects(columns, None if regression else labels))
    if regression and labels is not None and NONE not in id_columns:
        reason = "rises or falls in step with the target, and so gives it away"
        suspects |= dict.fromkeys(_copies_of_the_target(columns.matrix, labels), reason)
    if suspects:
        column, reason = next(iter(suspects.items()))
        titles = ",".join([*map(str, id_columns), *(columns.titles[place] for place in sorted(suspects))])
        # `none` alone would bring the ids back too.
        others = ",".join(dict.fromkeys([*map(str, id_columns), *columns.ids, NONE]))
        raise ValueError(
            f"column {columns.titles[column]} {reason}; leave it out with --id-columns {titles} or, "
            f"if it is a feature, keep it with --id-columns {others}"
        )
    return features


def _suspects(columns: FeatureColumns, labels: Sequence[str] | None) -> Iterator[tuple[int, str]]:
    """Columns with what is wrong with them. Of two reasons for one column, the later is the plainer."""
    matrix = columns.matrix
    # Spread over the file, a few rows rule out nearly every column, and only the rest are read in full.
    rows = np.arange(0, len(matrix), max(1, len(matrix) // 200))
    sample = matrix[rows].astype(np.float64)
    varies = (sample != sample[:1]).any(0)
    if labels is not None and len(matrix) >= _FEWEST_ROWS_TO_JUDGE // 2 + len(set(labels)):
        _, first_rows, classes = np.unique(labels, return_index=True, return_inverse=True)
        is_ordered = _is_monotonic(sample)
        is_fixed_by_class = (sample == matrix[first_rows[classes[rows]]]).all(0)
        names = np.char.lower(columns.titles)
        is_named = np.isin(names, [*LABEL_NAMES, *_TIME_NAMES])
        tie_breaks = np.random.default_rng(0).random(len(matrix))
        for column in np.flatnonzero(varies & (is_ordered | is_fixed_by_class | is_named)).tolist():
            values = matrix[:, column].astype(np.float64)
            if _keeps_rising(values) and _come_in_runs(classes):
                yield column, "follows the order of the rows, which are sorted by class"
            elif is_named[column] and _come_in_runs(classes[np.lexsort((tie_breaks, values))]):
                yield column, "has the name of a label or a time, and gives the label away"
            elif _copies_the_label(values, values[first_rows], classes):
                yield column, "has one value for each class, and so gives the label away"
    for column in np.flatnonzero(varies & (sample % 1 == 0).all(0)).tolist():
        if _numbers_the_rows(matrix[:, column].astype(np.float64), column):
            yield column, "numbers the rows"


def _copies_of_the_target(matrix: NDArray[Any], cells: Sequence[str]) -> list[int]:
    """The target in another unit. A bag's own measurement, such as an age, has another order."""
    import pandas as pd

    targets = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce").to_numpy(np.float64)
    _, first_rows, ranks = np.unique(targets, return_index=True, return_inverse=True)
    values = matrix[first_rows].astype(np.float64)
    return [
        column
        for column in np.flatnonzero(_is_monotonic(values)).tolist()
        if len(np.unique(values[:, column])) >= _FEWEST_ROWS_TO_JUDGE // 2
        and (matrix[:, column] == matrix[first_rows[ranks], column]).all()
    ]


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
    """Whether the values never fall or never rise; for a matrix, whether each column's do."""
    steps = np.diff(values, axis=0)
    return (steps >= 0).all(0) | (steps <= 0).all(0)


def _keeps_rising(values: NDArray[np.float64]) -> bool:
    """Or falling. A column of zeros with a few other values at one end does not."""
    return bool(_is_monotonic(values)) and len(np.unique(values[:: len(values) // 8])) > 4


def _come_in_runs(classes: NDArray[np.intp]) -> bool:
    """Whether the class changes from row to row far less often than it would in a shuffle."""
    shares = np.bincount(classes) / len(classes)
    n_changes = np.count_nonzero(np.diff(classes))
    return bool(n_changes < len(shares) or n_changes < len(classes) * (1 - shares @ shares) / 4)


def _copies_the_label(values: NDArray[Any], of_each_class: NDArray[Any], classes: NDArray[np.intp]) -> bool:
    """Whether all rows of a class have one value, and those that differ are too many for chance."""
    counts = np.unique(values, return_counts=True)[1]
    is_beyond_chance = len(counts) == len(of_each_class) > 2 or len(values) - counts.max() >= 5
    return bool(is_beyond_chance and (values == of_each_class[classes]).all())
