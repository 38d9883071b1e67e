"""A table that lists files, with their labels and groups."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from lasc_torch.data.classes import whole
from lasc_torch.data.faults import naming
from lasc_torch.data.features.feature_files import one_file_for_each_bag
from lasc_torch.data.samples import Samples, sample_labels
from lasc_torch.data.tables.columns import named_columns
from lasc_torch.data.tables.listed_files import BAG_SUFFIXES, Folder, names_a_file, resolved
from lasc_torch.data.tables.reader import LABEL_NAMES, MARKS, WORKBOOK_SUFFIXES, Column, Row, Sheet, TextTable
from lasc_torch.data.tables.roles import Columns, is_id, names_owners, parts_in, select

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_PATH_NAMES = ("path", "file", "filename", "filepath", "file_name", "file_path", "image", "image_path")
_HEADER_WORDS = (*_PATH_NAMES, *LABEL_NAMES)
_ROWS_TRIED = 60
# If fewer files than this share have several labels, and only by being listed twice, that is a slip.
_LEAST_SHARE_LISTED_TWICE = 0.05


def is_table(path: Path) -> bool:
    """Whether `path` is a table, to judge by its name."""
    return path.suffix.lower() in _TABLE_SUFFIXES and not path.is_dir()


def read_path_table(
    file: Path,
    columns: Columns,
    part: str | None = "train",
    with_labels: bool = True,
    known: Collection[str] = (),
    wants_bags: bool = True,
) -> Samples:
    """Read a table of images or feature files, which it gives by their paths or their ids.

    The paths are by default in the column that names files, and the labels in the one called `label` or
    the like, or else the only one left. Several labels go in one cell, split by `;` or `|`; in several rows;
    or in a 0/1 column for each class.

    Args:
        file: The table.
        columns: The flags.
        part: "train" or "test", to take if a column divides the rows. None takes all, without groups.
        with_labels: Whether to read the labels.
        known: The classes of the model that the samples are for.
        wants_bags: As for `Folder`.
    """
    folder = Folder(columns.root or file.parent, wants_bags)
    with naming(file):
        table, by_ids = _read(file, folder)
        path_place = _path_place(table, folder, by_ids, columns.path)
        paths = list(map(folder.file, table.filled(path_place, "path")))
        are_bags = _are_feature_files([path for path in paths if names_a_file(Path(), str(path))])
        if are_bags:
            paths = list(map(one_file_for_each_bag(paths).__getitem__, paths))
        label_places = _label_places(table, path_place, columns) if with_labels else []
        cells = table.text(label_places[0]) if len(label_places) == 1 else []
        chosen = select(table, paths, columns, part, (path_place, *label_places), cells)
        labels = None
        if cells:
            labels = sample_labels(
                _merged(chosen.rows, chosen.labels_by_row(cells, columns.exact_labels, known))
            )
        elif label_places:
            ticks = {table.name(place): table.text(place) for place in label_places}
            sets = {row: [name for name in ticks if float(ticks[name][row])] for row in range(len(paths))}
            labels = sample_labels(_merged(chosen.rows, sets))
    paths = list(chosen.rows)
    return Samples(paths, paths, are_bags, labels, chosen.groups, (file,), chosen.facts)


def _are_feature_files(paths: Sequence[Path]) -> bool:
    examples = {path.suffix.lower() in BAG_SUFFIXES: path for path in paths}
    if len(examples) > 1:
        raise ValueError(
            f"{examples[True]} is a feature file and {examples[False]} is not; list files of one kind"
        )
    return True in examples


def _read(file: Path, folder: Folder) -> tuple[TextTable, bool]:
    """The table, and whether it gives ids in place of paths."""

    def has_a_file(exists: Callable[[str], bool], row: Row) -> bool:
        return any(map(exists, row))

    # A name may hold spaces, so they split a row only if no file is found otherwise.
    tries = [(exists, marks) for exists in (folder.has_path, folder.has_id) for marks in (MARKS, " ")]
    for exists, marks in tries:
        sheet = Sheet(file, marks, partial(has_a_file, exists))
        found = [(i, j) for i, row in enumerate(sheet.rows) for j, cell in enumerate(row) if exists(cell)]
        if found:
            break
    else:
        names = [cell for row in Sheet(file, MARKS).rows for cell in row if names_a_file(folder.root, cell)]
        example = f", such as {resolved(folder.root, names[0])}" if names else ""
        raise ValueError(
            f"its first rows name no file that exists{example}; give paths that are absolute or relative "
            "to the table's folder, or name the files' folder with --root"
        )
    # A title may name a file too, but not in the column in which most are named.
    places = [place for _, place in found]
    place = max(places, key=places.count)
    sound = next(row for row, each in found if each == place)

    def is_faulty(row: Row, is_below_a_header: bool) -> bool:
        cell = row[place] if place < len(row) else ""
        if names_a_file(folder.root, cell) or re.fullmatch(r"\S*[/\\]\S*", cell):
            return True
        # A header may share a word with its column, as `tumor` does above `tumor` and `normal`.
        is_a_name = re.fullmatch(r"[^\W\d]+( \w+)*", cell)
        repeats = sheet.repeats_a_cell(row, sound)
        if is_below_a_header:
            # What lies above may be a title as wide as the table, unless it has a header's words.
            words = {cell.lower() for earlier in sheet.rows[: sheet.rows.index(row)] for cell in earlier}
            return not is_a_name or repeats or not words.isdisjoint(_HEADER_WORDS)
        return not is_a_name and repeats

    header, start = sheet.layout(sound, _HEADER_WORDS, is_faulty)
    table = TextTable(sheet.read_text(start), header)
    if table.header and table.places[-1] >= len(table.header):
        raise ValueError(
            "some rows have more cells than the header; put a label that holds a comma in quotes, "
            "and ; between several"
        )
    return table, exists == folder.has_id


def _path_place(table: TextTable, folder: Folder, by_ids: bool, column: Column | None) -> int:
    if column is not None:
        return table.place(column, "--path-column")
    exists = folder.has_id if by_ids else folder.has_path
    found = {place: list(filter(exists, table.text(place)[:_ROWS_TRIED])) for place in table.places}
    places = [place for place in table.places if found[place]]
    if by_ids:
        # A label, a case or a row's number may happen to be some file's id.
        for cell in table.frame.iloc[0].dropna():
            if names_a_file(folder.root, cell):
                raise ValueError(f"there is no {resolved(folder.root, cell)}; name its folder with --root")
        found |= {place: [] for place in places if table.header and not table.name(place)}
        most = max(len(set(cells)) for cells in found.values())
        if 2 * most <= min(len(table.frame), _ROWS_TRIED):
            raise ValueError("no column names a file of its own for most rows; give --path-column and --root")
        places = [place for place in places if len(set(found[place])) == most]
    places = [place for place in table.places_named(_PATH_NAMES) if place in places] or places
    if len({tuple(found[place]) for place in places}) != 1:
        titles = " and ".join(map(table.title, places))
        raise ValueError(f"the columns {titles} all name files; choose one with --path-column")
    return places[0]


def _label_places(table: TextTable, path_place: int, columns: Columns) -> list[int]:
    """The labels' column; or a column of 0 and 1 for each class; or nothing."""
    if columns.label is not None:
        return [table.place(columns.label, "--label-column")]
    taken = [path_place, *(table.place(name, "--group-column") for name in named_columns(columns.group))]

    def is_ticked(place: int) -> bool:
        return bool(table.header) and set(map(whole, table.text(place))) <= {"0", "1"}

    places = table.places_named(LABEL_NAMES)
    if not places and any(name.lower() in LABEL_NAMES for name in table.header):
        return []
    places = places or [place for place in table.places if place not in taken]
    if len(places) > 1:
        # Among columns of 0 and 1, `slide` is a class.
        asides = [place for place in places if is_id(table, place) or parts_in(table, place)]
        asides += [place for place in places if names_owners(table, place) and not is_ticked(place)]
        asides += table.places_named(["group"])
        places = [place for place in places if place not in asides] or places
    elif places and table.name(places[0]).lower() in ("group", "split", "case_id"):
        return []
    if len(places) > 1 and not all(map(is_ticked, places)):
        titles = ", ".join(map(table.title, places))
        raise ValueError(f"any of the columns {titles} could hold the labels; choose one with --label-column")
    return places


def _merged(rows: Mapping[Path, list[int]], sets: Mapping[int, list[str]]) -> dict[int, list[str]]:
    """The labels of all of a file's rows, by its first row."""
    merged = {
        own[0]: list(dict.fromkeys(label for row in own for label in sets[row])) for own in rows.values()
    }
    several = [path for path, own in rows.items() if len(merged[own[0]]) > 1]
    if 0 < len(several) < _LEAST_SHARE_LISTED_TWICE * len(rows) and max(map(len, sets.values())) == 1:
        labels = merged[rows[several[0]][0]]
        raise ValueError(
            f"{several[0]} is listed as {labels[0]!r} and as {labels[1]!r}; drop the wrong row or, "
            "if both hold, put them in one cell with ; between"
        )
    return merged
