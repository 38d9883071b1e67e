"""Finding writes to the registers that a `wgmma` is still reading, in Hopper's machine code.

A product reads its left input from four registers, in the background. It joins a batch, which the flag
`gsb0` closes, and `WARPGROUP.DEPBAR ... n` waits until no more than the latest n batches are in flight.
Assemblers before CUDA 13.3 may reuse those registers sooner. This follows every path through the code.
"""

import re
from typing import NamedTuple

_LINE = re.compile(r"^(\.L\w+):|/\*\w+\*/\s+(@\S+ )?([A-Z]\S*) *(.*?) ?;", re.MULTILINE)
_WRITING_NO_REGISTER = ("ST", "LDGSTS", "RED", "BAR", "WARPSYNC")
_MOST_BATCHES = 8

Batches = tuple[frozenset[int], ...]
"""The registers that each batch in flight reads. The last is still open."""


class _Instruction(NamedTuple):
    is_guarded: bool
    name: str
    operands: list[str]


def count_hazards(listing: str) -> int:
    """The number of such instructions in what `nvdisasm` printed."""
    code, labels = [], {}
    for label, guard, name, operands in _LINE.findall(listing):
        if label:
            labels[label] = len(code)
        else:
            code.append(_Instruction(bool(guard), name, operands.split(", ")))

    found = set()
    waiting: list[tuple[int, Batches]] = [(0, (frozenset(),))]
    seen = set()
    while waiting:
        state = place, batches = waiting.pop()
        if state in seen or place >= len(code):
            continue
        seen.add(state)
        is_guarded, name, operands = code[place]
        if name.startswith("BRA"):
            waiting.append((labels[re.search(r"\.L\w+", operands[-1])[0]], batches))
        if name in ("BRA", "EXIT") and not is_guarded and len(operands) == 1:
            continue
        if name.startswith("HGMMA"):
            batches = (*batches[:-1], batches[-1] | _registers(operands[1], 4))
            if "gsb0" in operands:
                batches = (*batches[-_MOST_BATCHES:], frozenset())
        elif name.startswith("WARPGROUP.DEPBAR"):
            batches = batches[-1 - int(operands[-1], 16) :]
        elif any(_written(name, operands) & batch for batch in batches):
            found.add(place)
        waiting.append((place + 1, batches))
    return len(found)


def _written(name: str, operands: list[str]) -> frozenset[int]:
    if name.startswith(_WRITING_NO_REGISTER):
        return frozenset()
    suffixes = set(name.split("."))
    count = 4 if suffixes & {"128", "4"} else 2 if suffixes & {"64", "WIDE", "2"} else 1
    # A shuffle names a predicate first.
    return _registers(operands[1 if name.startswith("SHFL") else 0], count)


def _registers(operand: str, count: int) -> frozenset[int]:
    number = re.fullmatch(r"R(\d+)(\.reuse)?", operand)
    return frozenset(range(int(number[1]), int(number[1]) + count) if number else ())
