"""One long table of instances, in which a column says which bag each row belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lasc_torch.data.faults import naming
from lasc_torch.data.tables.columns import checked_features, feature_columns, named_columns
from lasc_torch.data.tables.labels import filled_column, warn_of_spellings
from lasc_torch.data.tables.numbers import has_numbers, read_number_table
from lasc_torch.data.tables.paths import names_a_file
from lasc_torch.data.tables.reader import LABEL_NAMES, Column, Sheet, TextTable, is_number

_BAG_NAMES = ("bag", "bag_id", "bagid", "bag id", "bag_name")


@dataclass(frozen=True)
class InstanceTable:
    """The bags of a table, in the order in which they first appear.

    Attributes:
        bags: Each bag's instances, `(N_i, D)`.
        labels: Each bag's label, or None if the table has no labels.
        names: Each bag's cell in the bag column.
        groups: Each bag's group, such as a patient or a site, or None.
    """

    bags: list[NDArray[np.float32]]
    labels: list[str] | None
    names: list[str]
    groups: list[str] | None


def is_instance_table(file: Path) -> bool:
    """Whether a text table holds instances, and is no table of paths."""
    with naming(file):
        rows = Sheet(file, is_data=has_numbers).rows
    cells = [cell for row in rows for cell in row if cell]
    words = [cell for cell in cells if not is_number(cell)]
    files = [word for word in words if names_a_file(file, word)]
    if not files:
        return 4 * len(words) < 3 * len(cells)
    # Bags may be named after files, and each name then comes in several rows.
    return 2 * len(words) < len(cells) and 2 * len(set(files)) <= len(files)


def read_instance_table(
    file: Path,
    *,
    bag_column: Column | None = None,
    label_column: Column | None = None,
    group_column: Column | None = None,
    id_columns: Sequence[Column] = (),
) -> InstanceTable:
    """Read a table with a row for each instance. A column is named by its header, or by its number from 1.

    The bags and labels are by default in the columns called `bag` and `label`. With no header they are
    the first two columns, in either order: each bag has one label, and each label many bags.

    Args:
        file: As `Sheet` takes it. The rows of a bag need not be together.
        bag_column: The column that names each row's bag.
        label_column: The column that repeats the bag's label.
        group_column: The column that repeats the bag's group. By default any that is called `group`.
        id_columns: Further columns that are no features.
    """
    named = named_columns(bag_column, label_column, group_column, *id_columns)
    with naming(file):
        table = read_number_table(file, named, (*LABEL_NAMES, *_BAG_NAMES, "group"))
        bag_place = _place(table, bag_column, "--bag-column", _BAG_NAMES)
        label_place = _place(table, label_column, "--label-column", LABEL_NAMES)
        group_place = _place(table, group_column, "--group-column", ["group"])
        if not any(name and not name.isdecimal() for name in table.header):
            bag_place, label_place = _from_the_first_two(table, bag_place, label_place)
        if bag_place is None:
            raise ValueError("name the column that says which bag each row is in with --bag-column")
        rows_of_bag: dict[str, list[int]] = {}
        for row, name in enumerate(filled_column(table, bag_place, "bag")):
            rows_of_bag.setdefault(name, []).append(row)
        labels = _one_for_each_bag(table, label_place, "label", rows_of_bag)
        groups = _one_for_each_bag(table, group_place, "group", rows_of_bag)
        taken = [place for place in (bag_place, label_place, group_place) if place is not None]
        columns = feature_columns(file, table, taken, id_columns)
        row_labels = None if label_place is None else table.text(label_place)
        features = checked_features(file, columns, row_labels, id_columns)
    warn_of_spellings(file, labels or ())
    return InstanceTable([features[rows] for rows in rows_of_bag.values()], labels, list(rows_of_bag), groups)


def _place(table: TextTable, column: Column | None, flag: str, usual_names: Sequence[str]) -> int | None:
    if column is not None:
        return table.place(column, flag)
    places = table.places_named(usual_names)
    if len(places) > 1:
        raise ValueError(f"choose among the columns {', '.join(map(table.title, places))} with {flag}")
    return places[0] if places else None


def _from_the_first_two(
    table: TextTable, bag: int | None, label: int | None
) -> tuple[int | None, int | None]:
    """The places of the bags and the labels, if the first two columns fit those roles and the flags."""
    first_two = table.places[:2]
    pairs = table.frame[first_two].drop_duplicates()
    is_discrete = all(cells.dtype.kind != "f" or (cells % 1 == 0).all() for _, cells in pairs.items())
    if len(first_two) < 2 or not is_discrete or len(pairs) == len(table.frame):
        return bag, label
    for bag_place, label_place in (first_two, first_two[::-1]):
        fits = pairs[bag_place].is_unique and not pairs[label_place].is_unique
        if fits and bag in (None, bag_place) and label in (None, label_place):
            return bag_place, label_place
    return bag, label


def _one_for_each_bag(
    table: TextTable, place: int | None, what: str, rows_of_bag: dict[str, list[int]]
) -> list[str] | None:
    if place is None:
        return None
    cells = filled_column(table, place, what)
    for name, rows in rows_of_bag.items():
        values = sorted({cells[row] for row in rows})
        if len(values) > 1:
            raise ValueError(
                f"the bag {name!r} has the {what}s {values[0]!r} and {values[1]!r}; "
                f"give all rows of a bag the bag's {what}, and each bag a name of its own"
            )
    return [cells[rows[0]] for rows in rows_of_bag.values()]
