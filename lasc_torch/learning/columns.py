"""Named columns, which are matched by their names and not by their places."""

from collections.abc import Sequence
from typing import Any


def column_names(table: Any) -> list[str] | None:
    """The titles of a data frame, if they are text."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def column_order(its_names: list[str] | None, names: Sequence[str] | None, owner: str) -> list[int] | None:
    """Where each of `names` lies among `its_names`, or None if the columns are to stay as they are.

    `owner` is what an error calls the bag that has `its_names`.

    Example:
        >>> column_order(["b", "c", "a"], ["a", "b", "c"], "the bag")
        [2, 0, 1]
    """
    if names is None or its_names is None or its_names == list(names):
        return None
    places = {name: place for place, name in enumerate(its_names)}
    if sorted(its_names) != sorted(set(names)):
        missing = [name for name in names if name not in places]
        surplus = [name for place, name in enumerate(its_names) if name not in names or places[name] != place]
        raise ValueError(
            f"{owner} has other columns than the first training bag: it lacks {missing[:5]}, "
            f"and has {surplus[:5]} too many"
        )
    return [places[name] for name in names]
