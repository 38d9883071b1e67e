"""One long table of instances, in which a column says which bag each row belongs to."""

from collections.abc import Collection
from pathlib import Path

from lasc_torch.data.faults import naming
from lasc_torch.data.samples import Samples, sample_labels
from lasc_torch.data.tables.columns import (
    checked_features,
    column_names,
    feature_columns,
    feature_places,
    named_columns,
)
from lasc_torch.data.tables.listed_files import names_a_file
from lasc_torch.data.tables.numbers import has_numbers, read_number_table
from lasc_torch.data.tables.reader import LABEL_NAMES, Sheet, TextTable, is_number
from lasc_torch.data.tables.roles import Columns, one_for_each, select

_BAG_NAMES = ("bag", "bag_id", "bagid", "bag id", "bag_name")


def is_instance_table(file: Path) -> bool:
    """Whether a text table holds instances, and is no table of paths."""
    with naming(file):
        rows = Sheet(file, is_data=has_numbers).rows
    cells = [cell for row in rows for cell in row if cell]
    words = [cell for cell in cells if not is_number(cell)]
    files = [word for word in words if names_a_file(file.parent, word)]
    if not files:
        return 4 * len(words) < 3 * len(cells) and max(map(len, rows)) > 2
    # Bags may be named after files, and each name then comes in several rows.
    return 2 * len(words) < len(cells) and 2 * len(set(files)) <= len(files)


def has_a_bag_header(file: Path) -> bool:
    """Whether a column is called `bag` or the like."""
    rows = Sheet(file, is_data=has_numbers).rows
    return any(cell.lower() in _BAG_NAMES for row in rows for cell in row)


def read_instance_table(
    file: Path,
    columns: Columns,
    part: str | None = "train",
    with_labels: bool = True,
    known: Collection[str] = (),
) -> Samples | None:
    """Read the bags, in the order in which they first appear. The rows of one need not be together.

    The bags and labels are by default in the columns called so. With no header, the first two columns are
    those in either order: each bag has one label, and each label many bags. If no column is found for the
    bags, the result is None. The other arguments are those of `read_path_table`.
    """
    import pandas as pd

    named = named_columns(columns.bag, columns.label, columns.group, *columns.ids)
    with naming(file):
        table = read_number_table(file, named, (*LABEL_NAMES, *_BAG_NAMES, "group"))
        bag_place = table.role(columns.bag, "--bag-column", _BAG_NAMES)
        label_place = table.role(columns.label, "--label-column", LABEL_NAMES)
        if not any(name and not name.isdecimal() for name in table.header):
            bag_place, label_place = _from_the_first_two(table, bag_place, label_place)
        if bag_place is None:
            return None
        cells = table.text(label_place) if with_labels and label_place is not None else []
        taken = (bag_place, label_place)
        chosen = select(table, table.filled(bag_place, "bag"), columns, part, taken, cells)
        labels = None
        if cells:
            sets = chosen.labels_by_row(cells, columns.exact_labels, known)
            cells = [";".join(sorted(sets[row])) if row in sets else cell for row, cell in enumerate(cells)]
            one_for_each(chosen.rows, cells, "label")
            labels = sample_labels({own[0]: sets[own[0]] for own in chosen.rows.values()})
        places = feature_places(table, taken, columns)
        found = feature_columns(table, places)
        features = checked_features(found, cells or None, columns.ids, columns.regression)
    # A classifier matches the columns of data frames by their names.
    names = column_names(table, places)
    bags = [features[own] for own in chosen.rows.values()]
    inputs = [pd.DataFrame(bag, columns=names) for bag in bags] if names else bags
    return Samples(inputs, list(chosen.rows), True, labels, chosen.groups, (file,), chosen.facts)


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
