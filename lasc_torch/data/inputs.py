"""From the paths on a command line to a classifier's samples."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lasc_torch.data.folders import FEATURE_FILES, IMAGES, FileKind, find_files, labelled_files
from lasc_torch.data.samples import Columns, Samples
from lasc_torch.data.tables.instances import is_instance_table, read_instance_table
from lasc_torch.data.tables.paths import is_table, read_path_table

_EITHER_KIND = FileKind("images or feature files", IMAGES.suffixes | FEATURE_FILES.suffixes)


def read_labelled(source: Path, columns: Columns, model: Any = None) -> Samples:
    """Read a folder of class folders, a table of paths or a table of instances.

    Args:
        source: The folder or the table.
        columns: The table's columns that were named.
        model: The classifier that they are for, if there is one yet. Samples of the other kind are refused.
    """
    if is_table(source):
        samples = _read_table(source, columns, with_labels=True)
        if samples.labels is None:
            raise ValueError(f"{source} has no column of labels; name one with --label-column")
    else:
        _refuse_columns(columns, vars(columns), f"{source} is no table")
        kind = _kind_to_find(source, model)
        paths, labels = labelled_files(source, kind)
        samples = Samples(paths, paths, kind is FEATURE_FILES, labels)
    require_the_kind_of(model, samples)
    return samples


def read_inputs(paths: Sequence[Path], columns: Columns, model: Any = None) -> Samples:
    """Read the rows of tables, or else files and all that lies below folders. Labels are left out.

    Args:
        paths: The tables; or the files and folders.
        columns: The tables' columns that were named.
        model: As for `read_labelled`.
    """
    if not all(map(is_table, paths)):
        _refuse_columns(columns, vars(columns), "no table is read")
        return _find_files(paths, model)
    parts = [_read_table(table, columns, with_labels=False) for table in paths]
    for part in parts:
        require_the_kind_of(model, part)
    if len({part.are_files for part in parts}) > 1:
        raise ValueError("a table of instances cannot be mixed with one of files; give them in two commands")
    inputs = [sample for part in parts for sample in part.inputs]
    names = [name for part in parts for name in part.names]
    return Samples(inputs, names, parts[0].are_bags, tables=tuple(paths))


def _read_table(table: Path, columns: Columns, with_labels: bool) -> Samples:
    if columns.path is None and (columns.bag is not None or is_instance_table(table)):
        return read_instance_table(table, columns)
    _refuse_columns(columns, ("bag", "ids"), f"{table} is a table of paths")
    return read_path_table(table, columns, with_labels)


def _find_files(paths: Sequence[Path], model: Any) -> Samples:
    """A shell's `*` brings stray files with it. They are kept, to be refused or skipped as unreadable."""
    for table in filter(is_table, paths):
        warnings.warn(f"{table} is not read as a table, since files or folders come with it", stacklevel=3)
    kind = _kind_to_find(paths[0], model)
    files = find_files(paths, kind)
    if kind is FEATURE_FILES:
        are_bags = not all(map(IMAGES.includes, files))
    else:
        are_bags = all(map(FEATURE_FILES.includes, files))
    samples = Samples(files, files, are_bags)
    require_the_kind_of(model, samples)
    return samples


def _kind_to_find(folder: Path, model: Any) -> FileKind:
    """The model's kind of file. With no model, images, unless the folder has only feature files."""
    if model is not None:
        return FEATURE_FILES if model._takes_bags else IMAGES
    if not folder.is_dir():
        return IMAGES
    files = find_files([folder], _EITHER_KIND)
    n_feature_files = sum(map(FEATURE_FILES.includes, files))
    n_images = len(files) - n_feature_files
    if 0 < n_images <= n_feature_files:
        warnings.warn(
            f"the {n_images} images in {folder} are taken, and not its {n_feature_files} feature files; "
            "for those, give a table of their paths",
            stacklevel=3,
        )
    return IMAGES if n_images else FEATURE_FILES


def _refuse_columns(columns: Columns, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(columns, name):
            flag = "--id-columns" if name == "ids" else f"--{name}-column"
            raise ValueError(f"{reason}, so {flag} has no use; drop it")


def require_the_kind_of(model: Any, samples: Samples) -> None:
    """Refuse bags for an `ImageClassifier`, and images for a `BagClassifier`. None takes either."""
    if model is not None and samples.are_bags != model._takes_bags:
        fitted_on = "images" if samples.are_bags else "bags of features"
        raise ValueError(
            f"this model was fitted on {fitted_on}, and {samples.files[0]} is not of that kind; "
            f"give it {fitted_on}, or fit another"
        )
