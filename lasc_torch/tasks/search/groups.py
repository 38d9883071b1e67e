"""From pairs of duplicates to groups, each with its best copy first."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lasc_torch.data.images.image import ImageSettings
from lasc_torch.data.images.loading import map_in_threads

_LEAST_PIXELS = 0.75
_LEAST_BYTES = 0.5
_SECONDS_OF_A_COPYING = 3600
"""Files whose times are closer than this may only have been copied together."""


class Copy(NamedTuple):
    """One file of a group."""

    path: Path
    score: float
    """That of its surest pair."""
    width: int
    height: int
    bytes: int


def group_numbers(pairs: NDArray[np.int64], n_rows: int) -> NDArray[np.int64]:
    """For each row a number, which it shares with those that a chain of pairs joins it to.

    Example:
        >>> group_numbers(np.array([[0, 3], [2, 3]]), 4).tolist()
        [0, 1, 0, 0]
    """
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (n_rows, n_rows))
    return connected_components(graph, directed=False)[1]


def groups_of(
    pairs: NDArray[np.int64], scores: NDArray[np.float32], names: Sequence[str], settings: ImageSettings
) -> list[list[Copy]]:
    """The groups, surest first."""
    numbers = group_numbers(pairs, len(names))
    surest: dict[int, float] = {}
    for row, score in zip(pairs.ravel().tolist(), scores.repeat(2).tolist(), strict=True):
        surest.setdefault(row, score)

    def measured(row: int) -> Copy:
        height, width = replace(settings, max_size=64).read(names[row]).full_size
        return Copy(Path(names[row]), surest[row], width, height, os.path.getsize(names[row]))

    copies = dict(zip(surest, map_in_threads(measured, list(surest)), strict=True))
    rows_of = defaultdict(list)
    for row in surest:
        rows_of[numbers[row]].append(row)
    return [_best_first([copies[row] for row in sorted(rows)]) for rows in rows_of.values()]


def _best_first(group: list[Copy]) -> list[Copy]:
    """The largest first. But an edit often makes a file a little larger, so an older one may come before."""
    largest, *_ = group = sorted(group, key=lambda each: (-each.width * each.height, -each.bytes))
    times = {
        each: each.path.stat().st_mtime
        for each in group
        if each.width * each.height >= _LEAST_PIXELS * largest.width * largest.height
        and each.bytes >= _LEAST_BYTES * largest.bytes
    }
    earliest = min(times.values())
    best = next(each for each, time in times.items() if time < earliest + _SECONDS_OF_A_COPYING)
    return [best, *(each for each in group if each is not best)]
