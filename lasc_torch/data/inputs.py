"""From the paths on a command line to a classifier's samples."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lasc_torch.data.classes import require_one_spelling
from lasc_torch.data.features.feature_files import bag_shape, one_file_for_each_bag
from lasc_torch.data.folders import BAG_TABLES, FEATURE_FILES, IMAGES, FileKind, find_files, labelled_files
from lasc_torch.data.samples import Samples
from lasc_torch.data.tables.instances import has_a_bag_header, is_instance_table, read_instance_table
from lasc_torch.data.tables.numbers import decimal_mark
from lasc_torch.data.tables.paths import is_table, read_path_table
from lasc_torch.data.tables.reader import is_number
from lasc_torch.data.tables.roles import NONE, Columns

_KINDS = (IMAGES, FEATURE_FILES, BAG_TABLES)
_ANY_KIND = FileKind("images or feature files", frozenset().union(*(kind.suffixes for kind in _KINDS)))
_FLAGS = {
    **{name: f"--{name}-column" for name in ("path", "label", "bag", "group")},
    **{"ids": "--id-columns", "parts": "--split", "root": "--root"},
}


def read_labelled(source: Path, columns: Columns, model: Any = None) -> Samples:
    """Read a folder of class folders, a table of paths or a table of instances.

    Args:
        source: The folder or the table.
        columns: The flags.
        model: The classifier to be measured on them, which takes a table's test part, and no samples of
            the other kind. With None they are to be fitted on, and are a table's training part.
    """
    if columns.regression:
        columns = replace(columns, exact_labels=True)
    if is_table(source):
        samples = _read_table(source, columns, "train" if model is None else "test", True, model)
        if samples.labels is None:
            raise ValueError(f"{source} has no column of labels; name one with --label-column")
    else:
        _refuse_flags(columns, _FLAGS, f"{source} is no table")
        kind = _kind_to_find(source, model)
        paths, labels = labelled_files(source, kind)
        if model is None and not columns.exact_labels:
            require_one_spelling(labels)
        samples = Samples(paths, paths, kind is not IMAGES, labels)
        if samples.are_bags:
            samples = _each_bag_once(samples)
    require_the_kind_of(model, samples)
    return _with_numbers(samples) if columns.regression else samples


def _with_numbers(samples: Samples) -> Samples:
    """The samples, with their labels as the targets of a regression."""
    if not samples.are_bags:
        raise ValueError("--regression is for bags of features, and these are images; drop it")
    cells = samples.label_lists()
    for name, own in zip(samples.names, cells, strict=True):
        if len(own) != 1 or not is_number(own[0]) or not math.isfinite(float(own[0].replace(",", "."))):
            raise ValueError(
                f"the target of {name} is {';'.join(own)!r}, and a regression needs one number; "
                "mend or drop it, or name another column with --label-column"
            )
    mark = decimal_mark([cell for [cell] in cells])
    return replace(samples, labels=[float(cell.replace(mark, ".")) for [cell] in cells])


def read_inputs(paths: Sequence[Path], columns: Columns, model: Any = None) -> Samples:
    """Read the rows of tables, or else files and all that lies below folders. Labels are left out.

    Args:
        paths: The tables; or the files and folders.
        columns: The flags.
        model: The classifier that is to answer for all of them. With None, as for `read_labelled`.
    """
    if not all(map(is_table, paths)) or (
        columns == Columns() and any(_is_one_bag(path, model) for path in paths[:3])
    ):
        _refuse_flags(columns, _FLAGS, "no table is read")
        return _find_files(paths, model)
    part = "train" if model is None else None
    parts = [_read_table(table, replace(columns, group=NONE), part, False, model) for table in paths]
    for each in parts:
        require_the_kind_of(model, each)
    if len({each.are_files for each in parts}) > 1:
        raise ValueError("a table of instances cannot be mixed with one of files; give them in two commands")
    inputs = [sample for each in parts for sample in each.inputs]
    names = [name for each in parts for name in each.names]
    return Samples(inputs, names, parts[0].are_bags, tables=tuple(paths), facts=parts[0].facts)


def _read_table(table: Path, columns: Columns, part: str | None, with_labels: bool, model: Any) -> Samples:
    known = set(map(str, getattr(model, "classes_", ())))
    lists_files = columns.path is not None or columns.root is not None
    has_numbers = not lists_files and (columns.bag is not None or is_instance_table(table))
    instances = read_instance_table(table, columns, part, with_labels, known) if has_numbers else None
    if instances is not None:
        return instances
    try:
        _refuse_flags(columns, ("bag", "ids"), f"{table} is a table of paths")
        return read_path_table(table, columns, part, with_labels, known, model is None or model._takes_bags)
    except ValueError as error:
        if not has_numbers:
            raise
        # Ids that are numbers look like features.
        raise ValueError(
            f"{table}: if its rows are instances, name the column that says which bag each is in with "
            f"--bag-column. If they are files: {str(error).removeprefix(f'{table}: ')}"
        ) from error


def _is_one_bag(table: Path, model: Any) -> bool:
    """Whether a table holds the features that `model` takes, and nothing that divides it into bags."""
    if model is not None and model._takes_bags and BAG_TABLES.includes(table):
        with suppress(ValueError, OSError):
            return not has_a_bag_header(table) and bag_shape(table)[1] == model.encoder_.in_features
    return False


def _find_files(paths: Sequence[Path], model: Any) -> Samples:
    """A shell's `*` brings stray files with it. They are kept, to be refused or skipped as unreadable."""
    kind = _kind_to_find(paths[0], model)
    files = find_files(paths, kind)
    if kind is IMAGES:
        are_bags = all(map(FEATURE_FILES.includes, files))
    else:
        are_bags = not all(map(IMAGES.includes, files))
    samples = Samples(files, files, are_bags)
    require_the_kind_of(model, samples)
    return _each_bag_once(samples) if are_bags and any(map(Path.is_dir, paths)) else samples


def _each_bag_once(samples: Samples) -> Samples:
    chosen = one_file_for_each_bag(samples.inputs)
    return samples.subset([row for row, file in enumerate(samples.inputs) if chosen[file] == file])


def _kind_to_find(folder: Path, model: Any) -> FileKind:
    """The model's kind of file. With no model, the kind that most of the folder's files are."""
    if model is not None and not model._takes_bags:
        return IMAGES
    if not folder.is_dir():
        return IMAGES if model is None else FEATURE_FILES
    files = find_files([folder], _ANY_KIND)
    n_images, n_arrays, n_tables = (sum(map(kind.includes, files)) for kind in _KINDS)
    if model is not None:
        return BAG_TABLES if n_tables and not n_arrays and n_tables >= n_images else FEATURE_FILES
    if n_images > 2 * n_arrays and 2 * n_images >= n_tables:
        return IMAGES
    if n_arrays > 2 * n_images:
        return FEATURE_FILES
    if n_arrays == 0:
        return BAG_TABLES
    raise ValueError(
        f"{folder} holds {n_images} images and {n_arrays} feature files, and either could be the data; "
        "move the others away, or give a table of the paths"
    )


def _refuse_flags(columns: Columns, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(columns, name) not in (None, (), NONE, ("all",)):
            raise ValueError(f"{reason}, so {_FLAGS[name]} has no use; drop it")


def require_the_kind_of(model: Any, samples: Samples) -> None:
    """Refuse bags for an `ImageClassifier`, and images for a model of bags. None takes either."""
    if model is not None and samples.are_bags != model._takes_bags:
        fitted_on = "images" if samples.are_bags else "bags of features"
        raise ValueError(
            f"this model was fitted on {fitted_on}, and {samples.files[0]} is not of that kind; "
            f"give it {fitted_on}, or fit another"
        )
