"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence


def text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(str(value).splitlines()))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(map(text, header)), ["---"] * len(header), *(list(map(text, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
