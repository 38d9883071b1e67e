"""Columns that tell of a row and do not measure it: its id, whose it is, and which part it is in.

Rows of one patient are alike, so a patient on both sides of a split flatters every figure.
"""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lasc_torch.data.classes import label_sets, whole
from lasc_torch.data.folders import split_named
from lasc_torch.data.tables.reader import LABEL_NAMES, TextTable, as_label

NONE = "none"
"""As the group column, this says that each row stands alone; among the id columns, that no other is one."""
TICKS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}

_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|level_\d+|\.\.\.1|(?i:index|idx|row|row[ _.]?names?)")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z](Id|ID)")
_OWNER = "patient|case|subject|participant|donor|individual|specimen|slide|bag|group"
# Alone, these words often head a column of classes.
_MAYBE_OWNER = "animal|mouse|person|lesion|video|study|series|sample|pat|subj"
_ITS_NAME = "[ _.-]?(u?id|instanceuid|name|no|nr|num|number|code|barcode|#)"
_OWNER_NAME = re.compile(f"({_OWNER})({_ITS_NAME})?|({_MAYBE_OWNER}){_ITS_NAME}|.*[ _.-]({_OWNER})[ _.-]?id")
_OWNER_CELL = re.compile(f"({_OWNER})[ _-]?[0-9]+")
# A column of ids with fewer values than this lists kinds, such as scanners, and not individuals.
_FEWEST_OWNERS = 10
_PART_HEADERS = ("split", "set", "subset", "partition", "fold", "phase", "usage")
_MOST_PARTS = 10


@dataclass(frozen=True)
class Columns:
    """What the flags say of a table. A column goes by its header, or its number from 1.

    Attributes:
        parts: The parts of the rows to take, or `all`.
        root: The folder that its paths start from, if that is not its own.
        exact_labels: Whether every spelling is a class of its own.
        regression: Whether the labels are measurements, and no classes.
    """

    path: str | None = None
    label: str | None = None
    bag: str | None = None
    ids: tuple[str, ...] = ()
    group: str | None = None
    parts: tuple[str, ...] = ()
    root: Path | None = None
    exact_labels: bool = False
    regression: bool = False


@dataclass(frozen=True)
class Selection:
    """The samples that a command takes from a table.

    Attributes:
        rows: Each one's rows, by its name.
        groups: Each one's group, or None.
        facts: For results to print, the `group_column` and the `split`, if there are any.
    """

    rows: dict[Any, list[int]]
    groups: list[str] | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    def labels_by_row(
        self, cells: Sequence[str], exact: bool, known: Collection[str]
    ) -> dict[int, list[str]]:
        """What `label_sets` gives for the rows that were taken. The others need no labels."""
        rows = [row for own in self.rows.values() for row in own]
        return dict(zip(rows, label_sets([cells[row] for row in rows], exact, known), strict=True))


def select(
    table: TextTable,
    names: Sequence[Hashable],
    columns: Columns,
    part: str | None,
    taken: Collection[int | None],
    labels: Sequence[str] = (),
) -> Selection:
    """Gather the rows into samples, take one part of those, and find their groups.

    Args:
        table: The table.
        names: Each row's sample: its file, its bag or its number.
        columns: The flags.
        part: "train" or "test". With None every sample is taken, and groups are not looked for.
        taken: The places of the columns that have another role.
        labels: Each row's label, if known.
    """
    rows: dict[Any, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    if part is None:
        return Selection(rows)
    places = [place for place in table.places if place not in taken]
    facts: dict[str, Any] = {}
    parts = _parts_column(table, places, columns)
    chosen = rows
    if parts is not None:
        wanted = _wanted(parts, columns.parts, part)
        part_of = dict(zip(rows, one_for_each(rows, parts, "part"), strict=True))
        chosen = {name: own for name, own in rows.items() if part_of[name] in wanted}
        facts["split"] = wanted
    # Measurements seldom repeat, so every column would seem to follow from them.
    place = _group_place(table, places, columns.group, names, () if columns.regression else labels)
    if place is None:
        return Selection(chosen, None, facts)
    cells = _group_names(table, place)
    groups = one_for_each(chosen, cells, "group")
    remedy = f"or give --group-column {NONE}"
    if "" in groups:
        row = list(chosen.values())[groups.index("")][0] + 1
        raise ValueError(f"row {row} has no group in column {table.title(place)}; fill it in, {remedy}")
    if parts is not None and part == "test" and columns.group is None:
        learnt = {
            group for group, own in zip(cells, parts, strict=True) if own not in wanted and _is_train(own)
        }
        for group in filter(learnt.__contains__, groups):
            raise ValueError(
                f"the {table.title(place)} {group!r} is in the training part too, which flatters the "
                f"figures; keep each in one part, {remedy}"
            )
    return Selection(chosen, groups, facts | {"group_column": table.title(place)})


def one_for_each(rows: Mapping[Any, Sequence[int]], cells: Sequence[Any], what: str) -> list[Any]:
    """Each sample's cell, which all its `rows` must share. `what` is a cell's meaning, such as "group"."""
    for name, (first, *others) in rows.items():
        for row in others:
            if cells[row] != cells[first]:
                raise ValueError(
                    f"'{name}' has two {what}s, {cells[first]!r} in row {first + 1} and {cells[row]!r} in "
                    f"row {row + 1}; give it one, and each sample a name of its own"
                )
    return [cells[own[0]] for own in rows.values()]


def is_id(table: TextTable, place: int) -> bool:
    """Whether the column is an id or an index by its header, and holds what those hold."""
    is_index_name = bool(table.header and _INDEX_NAME.fullmatch(table.name(place)))
    if not (is_index_name or _ID_NAME.fullmatch(table.name(place))) or _has_fractions(table, place):
        return False
    if not table.name(place):
        return place == 0
    return table.frame[place].is_unique or not is_index_name


def names_owners(table: TextTable, place: int) -> bool:
    """Whether the column says whose each row is, by a header such as `case_id` or cells like `patient 1`."""
    if _OWNER_NAME.fullmatch(table.name(place).lower()):
        return not _has_fractions(table, place)
    cells = table.frame[place]
    return cells.dtype.kind == "O" and all(_OWNER_CELL.fullmatch(str(cell).lower()) for cell in cells)


def parts_in(table: TextTable, place: int) -> list[str] | None:
    """Each row's part, if the column divides the rows into `train`, `test` and the like."""
    name = table.name(place).lower()
    ticked = split_named(name) if name.startswith(("is_", "is ")) else None
    is_named = bool(ticked) or name in _PART_HEADERS or name.endswith("split")
    if not is_named and table.frame[place].dtype.kind != "O":
        return None
    cells = [whole(cell).lower() for cell in table.text(place)]
    distinct = set(cells) - {""}
    if ticked and distinct <= TICKS.keys():
        # If most rows are valid, the word has its other sense.
        if ticked == "validation" and 2 * sum(TICKS.get(cell, False) for cell in cells) > len(cells):
            return None
        other = "test" if ticked == "train" else "train"
        return [cell and (ticked if TICKS[cell] else other) for cell in cells]
    splits = set(map(split_named, distinct))
    are_parts = None not in splits and splits != {"validation"}
    are_parts |= name == "split" or (is_named and "train" in splits)
    return cells if are_parts and 0 < len(distinct) <= _MOST_PARTS else None


def _has_fractions(table: TextTable, place: int) -> bool:
    cells = table.frame[place]
    return bool(cells.dtype.kind == "f" and (cells % 1 > 0).any())


def _is_train(part: str) -> bool:
    return split_named(part) == "train"


def _parts_column(table: TextTable, places: Sequence[int], columns: Columns) -> list[str] | None:
    if columns.parts == ("all",):
        return None
    found = {table.title(place): parts_in(table, place) for place in places}
    dividing = {title: parts for title, parts in found.items() if parts and len(set(parts)) > 1}
    if len(set(map(tuple, dividing.values()))) > 1:
        raise ValueError(
            f"the columns {', '.join(dividing)} all divide the rows; keep one, or give --split all"
        )
    if columns.parts and not dividing:
        raise ValueError("no column divides the rows into parts; call one split, or drop --split")
    return next(iter(dividing.values()), None)


def _wanted(parts: Sequence[str], given: Sequence[str], part: str) -> list[str]:
    """Those of the column's values that the user gave, or else that stand for `part`."""
    splits = {cell: split_named(cell) for cell in dict.fromkeys(parts)}

    def meaning(word: str) -> list[str]:
        return [cell for cell, split in splits.items() if split and split == split_named(word)]

    if given:
        found = [[word.lower()] if word.lower() in splits else meaning(word) for word in given]
    else:
        found = [] if None in splits.values() else [meaning(part) or meaning(part.replace("test", "val"))]
    if not found or not all(found):
        raise ValueError(
            f"its rows are divided into {', '.join(map(repr, splits))}; "
            f"say which to {part} on with --split, or give --split all"
        )
    return [cell for cells in found for cell in cells]


def _group_names(table: TextTable, place: int) -> list[str]:
    """`P1` and `p1` are one patient."""
    first_spelling: dict[str, str] = {}
    cells = map(as_label, table.text(place))
    return [first_spelling.setdefault(whole(cell).casefold(), cell) for cell in cells]


def _group_place(
    table: TextTable,
    places: Sequence[int],
    column: str | None,
    names: Sequence[Hashable],
    labels: Sequence[str],
) -> int | None:
    """The column that the user named, or else the coarsest in which several samples share an owner."""
    if column is not None:
        return None if column == NONE else table.place(column, "--group-column")
    owners: dict[int, list[Any]] = {}
    other_ids: dict[int, list[Any]] = {}
    for place in places:
        name = table.name(place).lower()
        is_owner = names_owners(table, place)
        if not is_owner and not is_id(table, place) and name not in _MAYBE_OWNER.split("|"):
            continue
        cells = [cell or (own,) for cell, own in zip(_group_names(table, place), names, strict=True)]
        # A `class_id`, or a `group` of cases and controls, only repeats the label.
        is_of_the_class = name.startswith(LABEL_NAMES) or (bool(labels) and _decides(labels, cells))
        if is_of_the_class and (not is_owner or name in ("group", "case", "subject")):
            continue
        if len(set(cells)) > 1 and not _decides(cells, names):
            if is_owner:
                owners[place] = cells
            elif name and len(set(cells)) >= _FEWEST_OWNERS and _decides(names, cells):
                other_ids[place] = cells
    found = owners or other_ids
    coarsest = min(found, key=lambda place: len(set(found[place])), default=None)
    for place, cells in found.items():
        if coarsest is not None and not _decides(cells, found[coarsest]):
            raise ValueError(
                f"rows belong together by {table.title(coarsest)} and by {table.title(place)}, and those "
                f"do not nest; choose one with --group-column, or give --group-column {NONE}"
            )
    return coarsest


def _decides(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    """Whether rows that agree in the first column always agree in the second."""
    return len(set(zip(first, second, strict=True))) == len(set(first))
