"""When two labels are one class, and when a label is none. One rule serves all tables and folders."""

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from lasc_torch.data.tables.reader import MISSING, as_label, is_number

# Among words, these are ordinary classes.
_MISSING_AMONG_NUMBERS = {"na", "none"}
_AS_WRITTEN = "or take the labels as they are written with --exact-labels"


def label_sets(cells: Sequence[str], exact: bool = False, known: Collection[str] = ()) -> list[list[str]]:
    """The labels in each cell. `;` and `|` stand between several, and a comma is part of one.

    Args:
        cells: A column of labels.
        exact: Take every spelling for a class of its own.
        known: The classes of the model that they are for. It will refuse any other label itself.

    Example:
        >>> label_sets(["1", "1.0; 2", "Paris, Texas", ""])
        [['1'], ['1', '2'], ['Paris, Texas'], []]
    """
    parts = {cell: [cell] if cell in known else _split(as_label(cell)) for cell in dict.fromkeys(cells)}
    spelt = {label: label for labels in parts.values() for label in labels}
    if not exact:
        shortest = {whole(label): label for label in sorted(spelt, key=len, reverse=True)}
        spelt = {label: label if label in known else shortest[whole(label)] for label in spelt}
    if not exact and not known:
        _require_classes(list(spelt))
        require_one_spelling(spelt.values(), _AS_WRITTEN)
    return [list(dict.fromkeys(spelt[label] for label in parts[cell])) for cell in cells]


def whole(cell: str) -> str:
    """`1.0` as `1`, since one blank cell makes pandas write a column of whole numbers in that way."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)


def require_one_spelling(labels: Iterable[str], remedy: str = _AS_WRITTEN) -> None:
    """Refuse two classes that may be one, such as `cat` and `CAT`, or `7` and `007`. `a` and `A` are two."""
    first_spelling: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        meaning = " ".join(label.casefold().split()).lstrip("0") if len(label) > 1 else label.lstrip("0")
        other = first_spelling.setdefault(meaning, label)
        if other != label:
            raise ValueError(f"the classes {other!r} and {label!r} may be one; unite them, {remedy}")


def _require_classes(labels: Sequence[str]) -> None:
    are_numbers = {is_number(label) for label in labels if label.lower() not in MISSING} == {True}
    missing = MISSING if are_numbers else MISSING - _MISSING_AMONG_NUMBERS
    for label in labels:
        if label.lower() in missing:
            raise ValueError(f"{label!r} stands for no label; fill in or drop those rows, {_AS_WRITTEN}")
        if are_numbers and not float(label.replace(",", ".")).is_integer():
            raise ValueError(
                f"{label} is a measurement, and no class; for bags use lasc fit --regression. "
                f"Or put the values in bins, {_AS_WRITTEN}"
            )


def _split(cell: str) -> list[str]:
    # pandas saves a column of lists as ['cat', 'dog'].
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError):
            return [as_label(str(label)) for label in ast.literal_eval(cell)]
    return [label.strip() for label in re.split("[;|]", cell) if label.strip()]
