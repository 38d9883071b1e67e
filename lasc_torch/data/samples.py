"""What a classifier is given on the command line: images or bags, with their labels and groups."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lasc_torch.data.features.feature_files import bag_columns, bag_shape, read_bag


def sample_labels(sets: Mapping[int, list[str]]) -> list[str] | list[list[str]]:
    """From each sample's labels, by its first row in a table, to one each or else a list for each."""
    if any(len(labels) > 1 for labels in sets.values()):
        return list(sets.values())
    for row, labels in sets.items():
        if not labels:
            raise ValueError(f"row {row + 1} has no label; fill it in or drop the row")
    return [labels[0] for labels in sets.values()]


@dataclass(frozen=True)
class Samples:
    """Images or bags, in the order in which they were listed.

    Attributes:
        inputs: What a classifier takes: paths, or the `(N, D)` arrays or data frames of a table of instances.
        names: The paths, or the names of those arrays.
        are_bags: Whether they are for a `BagClassifier`.
        labels: One for each sample, or a list for each, or None. For a regression they are floats.
        groups: Whose each sample is, or None.
        tables: The tables that they were read from, if any.
        facts: Which part of a table they are, and which column gave their groups, for results to print.
    """

    inputs: list[Any]
    names: list[Any]
    are_bags: bool
    labels: list[Any] | None = None
    groups: list[str] | None = None
    tables: tuple[Path, ...] = ()
    facts: dict[str, Any] = field(default_factory=dict)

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

    def rows_by_group(self) -> list[list[int]]:
        """The rows of each group, or nothing if there are no groups."""
        rows: dict[str, list[int]] = {}
        for row, group in enumerate(self.groups or ()):
            rows.setdefault(group, []).append(row)
        return list(rows.values())

    def bag_dimension(self) -> int:
        """How many features an instance has, going by the first bag that can be read."""
        if not self.are_files:
            return int(self.inputs[0].shape[1])
        for path in self.inputs[:-1]:
            with suppress(ValueError, OSError):
                return bag_shape(path)[1]
        return bag_shape(self.inputs[-1])[1]

    def feature_names(self) -> list[str] | None:
        """The first bag's columns, if it comes from a table with a header."""
        first = self.inputs[0]
        return bag_columns(first) if self.are_files else list(getattr(first, "columns", ())) or None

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
