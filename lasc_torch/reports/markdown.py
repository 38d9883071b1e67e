"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

_MARKUP = re.compile(r"([\\`*_\[\]<>|$&~#])")


def text(value: object) -> str:
    r"""`value` on one line, with every character escaped that Markdown would act on.

    Example:
        >>> print(text("cats | *dogs*"))
        cats \| \*dogs\*
    """
    one_line = " ".join(str(value).splitlines())
    return _MARKUP.sub(r"\\\1", one_line)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table whose cells are all plain text.

    Example:
        >>> print(table(["class", "recall"], [["cat", 0.9]]))
        | class | recall |
        | --- | --- |
        | cat | 0.9 |
    """
    rule = ["---"] * len(header)
    return "\n".join(map(_line, [header, rule, *rows]))


def _line(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(text, cells))} |"
