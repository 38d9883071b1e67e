"""What a classifier is given on the command line: images or bags, from folders or from tables."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from lasc_torch.data.features.feature_files import bag_shape, is_feature_file, read_bag
from lasc_torch.data.folders import FEATURE_FILES, IMAGES, FileKind, find_files, labelled_files
from lasc_torch.data.tables.instances import is_instance_table, read_instance_table
from lasc_torch.data.tables.paths import is_table, read_path_table

_EITHER_KIND = FileKind("images or feature files", IMAGES.suffixes | FEATURE_FILES.suffixes)


@dataclass(frozen=True)
class Columns:
    """The columns of a table that were named, each by its header or its number from 1."""

    path: str | None = None
    label: str | None = None
    bag: str | None = None
    ids: tuple[str, ...] = ()
    group: str | None = None


@dataclass(frozen=True)
class Samples:
    """Images or bags, in the order in which they were listed.

    Attributes:
        inputs: What a classifier takes: paths, or the `(N, D)` arrays of a table of instances.
        names: The paths, or the names of those arrays.
        are_bags: Whether they are for a `BagClassifier`.
        labels: One for each sample, or a list for each, or None.
        groups: Whose each sample is, or None.
        tables: The tables that they were read from, if any.
        unused_columns: The titles of a table's other columns.
    """

    inputs: list[Any]
    names: list[Any]
    are_bags: bool
    labels: list[Any] | None = None
    groups: list[str] | None = None
    tables: tuple[Path, ...] = ()
    unused_columns: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def are_files(self) -> bool:
        """False for the bags of a table of instances."""
        return isinstance(self.names[0], Path)

    @property
    def files(self) -> list[Path]:
        """Every file that is read for them."""
        return [*self.tables, *(self.inputs if self.are_files else ())]

    @property
    def noun(self) -> str:
        """What results call them."""
        return "bags" if self.are_bags else "images"

    @property
    def name_column(self) -> str:
        """What results call the column of their names."""
        return "path" if self.are_files else "bag"

    @property
    def is_multilabel(self) -> bool:
        """Whether each sample has a list of labels."""
        return self.labels is not None and isinstance(self.labels[0], list)

    def label_lists(self) -> list[list[str]]:
        """Each sample's labels, however many it has."""
        assert self.labels is not None
        return self.labels if self.is_multilabel else [[label] for label in self.labels]

    def bag_dimension(self) -> int:
        """How many features an instance has, going by the first bag that can be read."""
        if not self.are_files:
            return int(self.inputs[0].shape[1])
        for path in self.inputs[:-1]:
            with suppress(ValueError, OSError):
                return bag_shape(path)[1]
        return bag_shape(self.inputs[-1])[1]

    def unreadable_bags(self) -> dict[int, str]:
        """Why each feature file that cannot be read cannot, by its row."""
        faults = {}
        for row, path in enumerate(self.inputs if self.are_files else ()):
            try:
                read_bag(path)
            except (ValueError, OSError) as error:
                faults[row] = str(error)
        return faults

    def fit(self, model: Any) -> Any:
        """Fit `model` on these samples, and return it."""
        # With one group, as in a fold of two sites, choosing C can only hold out single samples.
        has_several_groups = len(set(self.groups or ())) > 1
        return model.fit(self.inputs, self.labels, groups=self.groups if has_several_groups else None)

    def subset(self, rows: Sequence[int]) -> Self:
        """The samples at `rows`, with their labels and groups."""

        def kept(column: list[Any]) -> list[Any]:
            return [column[row] for row in rows]

        return replace(
            self,
            inputs=kept(self.inputs),
            names=kept(self.names),
            labels=self.labels and kept(self.labels),
            groups=self.groups and kept(self.groups),
        )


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
        instances = read_instance_table(
            table,
            bag_column=columns.bag,
            label_column=columns.label,
            group_column=columns.group,
            id_columns=columns.ids,
        )
        return Samples(instances.bags, instances.names, True, instances.labels, instances.groups, (table,))
    _refuse_columns(columns, ("bag", "ids"), f"{table} is a table of paths")
    rows = read_path_table(
        table,
        path_column=columns.path,
        label_column=columns.label,
        group_column=columns.group,
        with_labels=with_labels,
    )
    are_bags = _are_feature_files(rows.paths)
    return Samples(rows.paths, rows.paths, are_bags, rows.labels, rows.groups, (table,), rows.unused_columns)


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
    n_feature_files = sum(map(is_feature_file, files))
    n_images = len(files) - n_feature_files
    if 0 < n_images <= n_feature_files:
        warnings.warn(
            f"the {n_images} images in {folder} are taken, and not its {n_feature_files} feature files; "
            "for those, give a table of their paths",
            stacklevel=3,
        )
    return IMAGES if n_images else FEATURE_FILES


def _are_feature_files(paths: Sequence[Path]) -> bool:
    examples = {is_feature_file(path): path for path in paths}
    if len(examples) > 1:
        raise ValueError(
            f"{examples[True]} is a feature file and {examples[False]} is not; list files of one kind"
        )
    return True in examples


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
