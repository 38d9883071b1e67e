"""One long table of instances, in which a column says which bag each row belongs to."""

from pathlib import Path

from lasc_torch.data.faults import naming
from lasc_torch.data.samples import Columns, Samples
from lasc_torch.data.tables.columns import checked_features, feature_columns, named_columns
from lasc_torch.data.tables.labels import warn_of_spellings
from lasc_torch.data.tables.numbers import has_numbers, read_number_table
from lasc_torch.data.tables.paths import names_a_file
from lasc_torch.data.tables.reader import LABEL_NAMES, Sheet, TextTable, is_number

_BAG_NAMES = ("bag", "bag_id", "bagid", "bag id", "bag_name")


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


def read_instance_table(file: Path, columns: Columns) -> Samples:
    """Read the bags, in the order in which they first appear. The rows of one need not be together.

    The bags, labels and groups are by default in the columns called so. With no header, the first two
    columns are the bags and the labels in either order: each bag has one label, and each label many bags.
    """
    named = named_columns(columns.bag, columns.label, columns.group, *columns.ids)
    with naming(file):
        table = read_number_table(file, named, (*LABEL_NAMES, *_BAG_NAMES, "group"))
        bag_place = table.role(columns.bag, "--bag-column", _BAG_NAMES)
        label_place = table.role(columns.label, "--label-column", LABEL_NAMES)
        group_place = table.role(columns.group, "--group-column", ["group"])
        if not any(name and not name.isdecimal() for name in table.header):
            bag_place, label_place = _from_the_first_two(table, bag_place, label_place)
        if bag_place is None:
            raise ValueError("name the column that says which bag each row is in with --bag-column")
        rows_of_bag: dict[str, list[int]] = {}
        for row, name in enumerate(table.filled(bag_place, "bag")):
            rows_of_bag.setdefault(name, []).append(row)
        labels = _one_for_each_bag(table, label_place, "label", rows_of_bag)
        groups = _one_for_each_bag(table, group_place, "group", rows_of_bag)
        taken = [place for place in (bag_place, label_place, group_place) if place is not None]
        row_labels = None if label_place is None else table.text(label_place)
        features = checked_features(
            file, feature_columns(file, table, taken, columns.ids), row_labels, columns.ids
        )
    warn_of_spellings(file, labels or ())
    bags = [features[rows] for rows in rows_of_bag.values()]
    return Samples(bags, list(rows_of_bag), True, labels, groups, (file,))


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
    cells = table.filled(place, what)
    for name, rows in rows_of_bag.items():
        values = sorted({cells[row] for row in rows})
        if len(values) > 1:
            raise ValueError(
                f"the bag {name!r} has the {what}s {values[0]!r} and {values[1]!r}; "
                f"give all rows of a bag the bag's {what}, and each bag a name of its own"
            )
    return [cells[rows[0]] for rows in rows_of_bag.values()]
