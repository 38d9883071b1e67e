"""One bad file among many: a command that answers does so for the others, and one that fits refuses."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import lasc_torch as lt
from lasc_torch.cli.output import Row, say

if TYPE_CHECKING:
    from lasc_torch.data.samples import Samples

Result = TypeVar("Result")

_LEFT_OUT = (
    "were left out, for the causes above; mend them, or give --skip-unreadable to end without an error"
)


class Answering:
    """The block in which a command answers. If a file had to be left out, it ends in an error.

    Args:
        inputs: Paths, or the bags of a table.
        skip_unreadable: With it, bad files are listed and there is no error.
        model: The task that reads them.

    Attributes:
        rows: The rows of `inputs` that are answered for.
    """

    def __init__(self, inputs: Sequence[Any], skip_unreadable: bool, model: Any) -> None:
        self.rows = list(range(len(inputs)))
        self._inputs = inputs
        self._skips = skip_unreadable
        self._faults: dict[int, str] = {}
        if skip_unreadable and not getattr(model, "_takes_bags", False):
            # Bad files are expected, and to look for them first is quicker than to start again.
            self.rows = readable_rows(inputs, True, model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._faults and not self._skips and error_type is None:
            raise ValueError(f"{len(self._faults):,} of {len(self._inputs):,} inputs {_LEFT_OUT}")

    def answer(self, work: Callable[[list[Any]], Result]) -> Result:
        """What `work` gives for the inputs at `rows`, from which those that it refuses are taken."""
        from lasc_torch.data.faults import InputsError

        while True:
            try:
                return work(self.kept(self._inputs))
            except InputsError as error:
                # A task may have passed over some inputs, and so counts their places in its own way.
                by_input = {id(error.inputs[place]): fault for place, fault in error.faults.items()}
                faults = {
                    row: by_input[key] for row in self.rows if (key := id(self._inputs[row])) in by_input
                }
                if len(faults) in (0, len(self.rows)):
                    raise
                self._faults |= faults
                self.rows = _rows_without(faults, self.rows)

    def kept(self, column: Sequence[Any]) -> list[Any]:
        """The entries at `rows` of a list with one for each input."""
        return [column[row] for row in self.rows]

    def marked(self, answers: Sequence[Row], names: Sequence[Any]) -> list[Row]:
        """The lines to print, with one in its place for each bad input, which has an `error` and no answer.

        Args:
            answers: Equally many for each of `rows`. The first column names the input.
            names: One for each input.
        """
        n_each = len(answers) // len(self.rows)
        lines = [(self.rows[place // n_each], answer) for place, answer in enumerate(answers)]
        name_column, *columns = answers[0]
        for row, fault in ({} if self._skips else self._faults).items():
            lines.append((row, {name_column: names[row], **dict.fromkeys(columns, math.nan), "error": fault}))
        return [line for _, line in sorted(lines, key=lambda each: each[0])]


@contextmanager
def leaving_out(faults: Collection[str], skip_unreadable: bool, n_files: int | None = None) -> Iterator[None]:
    """As `Answering`, where the task has itself passed over the bad files, of `n_files` that were named."""
    _say_skipped(faults, n_files)
    yield
    if faults and not skip_unreadable:
        raise ValueError(f"{len(faults):,} of the files {_LEFT_OUT}")


def readable_rows(paths: Sequence[Path], skip_unreadable: bool, model: Any) -> list[int]:
    """The rows of `paths` to fit on. With `--skip-unreadable` the others are listed and left out.

    Args:
        paths: Image files.
        skip_unreadable: Without it every row is kept, and the task refuses the unreadable ones itself.
        model: The task that will read them, fitted or not. Its settings decide what can be read.
    """
    faults = {}
    if skip_unreadable:
        faults = lt.find_unreadable(paths, value_range=model.value_range, bands=model.bands)
    return _rows_without(faults, range(len(paths)))


def readable(paths: Sequence[Path], skip_unreadable: bool, model: Any) -> list[Path]:
    """The paths at `readable_rows`, for images that have no labels to keep in step."""
    return [paths[row] for row in readable_rows(paths, skip_unreadable, model)]


def readable_samples(samples: "Samples", skip_unreadable: bool, model: Any) -> "Samples":
    """As `readable`, for images or feature files with their labels and groups."""
    if not samples.are_bags:
        return samples.subset(readable_rows(samples.inputs, skip_unreadable, model))
    faults = samples.unreadable_bags() if skip_unreadable else {}
    return samples.subset(_rows_without(faults, range(len(samples))))


def _rows_without(faults: dict[int, str], rows: Sequence[int]) -> list[int]:
    _say_skipped(faults.values(), len(rows))
    return [row for row in rows if row not in faults]


def _say_skipped(faults: Collection[str], n_files: int | None) -> None:
    for fault in faults:
        say(f"Skipped: {fault}")
    if len(faults) == n_files:
        raise ValueError("none of the files can be read; each one's cause is listed above")
